#pragma once

#include <ATen/Functions.h>

#include <algorithm>
#include <vector>

namespace attnops::nn::detail {

using Indices = std::vector<int64_t>;

/// Of an integer tensor on any device.
inline Indices to_indices(const at::Tensor& tensor) {
  const at::Tensor plain = tensor.to(at::kCPU, at::kLong).contiguous();
  return {plain.const_data_ptr<int64_t>(), plain.const_data_ptr<int64_t>() + plain.numel()};
}

inline at::Tensor to_tensor(const Indices& indices, at::Device device) {
  return at::tensor(indices, at::kLong).to(device);
}

/// Between M items in a list, and a grid with a line for each of their groups.
class Placement {
 public:
  /// The items fill the grid in order.
  Placement(int64_t groups, int64_t width) : groups_(groups), width_(width) {}

  Placement(const Indices& group_of_item, int64_t groups, at::Device device) : groups_(groups) {
    Indices counts(groups);
    Indices places;
    for (const int64_t group : group_of_item) {
      places.push_back(counts[group]++);
      width_ = std::max(width_, counts[group]);
    }
    for (size_t item = 0; item < places.size(); ++item) {
      places[item] += group_of_item[item] * width_;
    }
    const bool is_full = std::ssize(places) == groups * width_;
    if (!is_full) {
      lengths = to_tensor(counts, device);
    }
    if (!is_full || !std::ranges::is_sorted(places)) {
      Indices items(groups * width_);
      for (int64_t item = 0; item < std::ssize(places); ++item) {
        items[places[item]] = item;
      }
      places_ = to_tensor(places, device);
      items_ = to_tensor(items, device);
    }
  }

  /// (M, ...) -> (groups, the most items in one, ...). The first item fills the gaps.
  at::Tensor spread(const at::Tensor& list) const {
    return (items_.defined() ? list.index_select(0, items_) : list).unflatten(0, {groups_, width_});
  }
  at::Tensor collect(const at::Tensor& grid) const {
    return places_.defined() ? grid.flatten(0, 1).index_select(0, places_) : grid.flatten(0, 1);
  }

  /// (groups), or undefined if the grid is full.
  at::Tensor lengths;

 private:
  int64_t groups_, width_ = 0;
  at::Tensor places_, items_;  // undefined if nothing moves
};

}  // namespace attnops::nn::detail

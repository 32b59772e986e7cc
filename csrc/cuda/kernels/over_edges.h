#pragma once

#include "core/graph.h"
#include "cuda/basics.h"

// The two shapes of a pass over a graph. In both, neighbouring threads take neighbouring elements
// of one row, so a warp reads whole lines whatever the head size.
namespace attnops::cuda {

constexpr int kEdgeThreads = 128;

/// No thread sums more links than this. A node with more is a hub.
constexpr int kPieceLinks = 128;

template <class Pass>
struct ThreadPerItem {
  static constexpr int kThreads = kEdgeThreads;
  static constexpr bool kNeedsAmpere = false;

  Pass pass;
  int64_t rows, items;

  ATTNOPS_DEVICE static void run(const ThreadPerItem& job, int64_t block) {
    int64_t row = block * kThreads + thread_index();
    const int64_t item = take_digit(row, job.items);
    if (row < job.rows) {
      job.pass.run(row, item);
    }
  }
};

/// Queues pass.run(row, item), each on a thread.
template <class Pass>
void for_each_item(const Device& device, int64_t rows, int64_t items, const Pass& pass) {
  launch<ThreadPerItem<Pass>>(device, core::ceil_div(rows * items, kEdgeThreads), 0,
                              ThreadPerItem<Pass>{pass, rows, items});
}

ATTNOPS_DEVICE core::Range links_of(const core::EdgeGroups& groups, int64_t node) {
  return {load_global<int32_t>(groups.starts + node),
          load_global<int32_t>(groups.starts + node + 1)};
}

ATTNOPS_DEVICE core::Link link_at(const core::EdgeGroups& groups, int64_t index) {
  return load_global<core::Link>(groups.links + index);
}

/// Sums over each node's links. A Sum has a type Value, whose default is the empty sum, and
///
///     Value term(node, index of the link, item);
///     static Value join(Value, Value);
///     void finish(node, item, Value);
///
/// The links are cut into pieces of kPieceLinks. A hub that meets a piece holds its first or its
/// last link, so two slots for each piece take all the hubs' parts. Those are summed first.
template <class Sum>
struct NodeSums {
  using Value = Sum::Value;

  Sum sum;
  core::EdgeGroups groups;
  int64_t items;
  Value* slots;
  bool is_for_slots;

  ATTNOPS_DEVICE void run(int64_t row, int64_t item) const {
    const int64_t node = is_for_slots ? hub_of(row) : row;
    if (node < 0) {
      return;
    }
    core::Range links = links_of(groups, node);
    Value total{};
    if (is_for_slots || links.size() <= kPieceLinks) {
      links = is_for_slots ? piece(row / 2).within(links) : links;
      for (int64_t index = links.begin; index < links.end; ++index) {
        total = Sum::join(total, sum.term(node, index, item));
      }
    } else {
      for (int64_t n = links.begin / kPieceLinks; piece(n).begin < links.end; ++n) {
        const int64_t slot = 2 * n + (piece(n).begin < links.begin ? 1 : 0);
        total = Sum::join(total, load_global<Value>(slots + slot * items + item));
      }
    }
    is_for_slots ? store_global(slots + row * items + item, total) : sum.finish(node, item, total);
  }

 private:
  ATTNOPS_DEVICE static core::Range piece(int64_t number) {
    return {number * kPieceLinks, (number + 1) * kPieceLinks};
  }

  /// Or -1, if the slot is not in use.
  ATTNOPS_DEVICE int64_t hub_of(int64_t slot) const {
    const core::Range own = piece(slot / 2);
    const int64_t index = slot % 2 == 0 ? own.begin : own.end - 1;
    if (index >= load_global<int32_t>(groups.starts + groups.nodes)) {
      return -1;
    }
    int64_t node = 0;
    for (int64_t end = groups.nodes; end - node > 1;) {
      const int64_t middle = (node + end) / 2;
      (load_global<int32_t>(groups.starts + middle) <= index ? node : end) = middle;
    }
    const core::Range links = links_of(groups, node);
    return links.size() > kPieceLinks && (slot % 2 == 0 || links.begin > own.begin) ? node : -1;
  }
};

template <class T>
T* allocate_array(Device& device, int64_t count) {
  return reinterpret_cast<T*>(device.allocate(count * static_cast<int64_t>(sizeof(T))));
}

template <class Sum>
void sum_for_each_node(Device& device, const core::EdgeGroups& groups, int64_t edges, int64_t items,
                       const Sum& sum) {
  const int64_t slots = edges > kPieceLinks ? 2 * core::ceil_div(edges, kPieceLinks) : 0;
  NodeSums<Sum> job{sum, groups, items, allocate_array<typename Sum::Value>(device, slots * items),
                    true};
  for_each_item(device, slots, items, job);
  job.is_for_slots = false;
  for_each_item(device, groups.nodes, items, job);
}

}  // namespace attnops::cuda

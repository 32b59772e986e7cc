#pragma once

#include "core/range.h"

// Windows on a grid of pixels, as a rule of the walk on three axes.
//
// Dilation splits an axis into classes: the pixels with one residue. They see only each other, so
// a rule covers one class on each axis, and counts that class's pixels from 0.
namespace attnops::core {

/// A grid with fewer axes has leading ones of size 1.
constexpr int kGridAxes = 3;

/// For a kernel size and a dilation, so that both and a table's bins fit in 32 bits.
constexpr int64_t kMaxKernelSize = int64_t{1} << 30;

enum class WindowKind : uint8_t { Slide, Clip, Block };

struct AxisWindow {
  int32_t size = 1;
  int32_t kernel = 1;
  int32_t stride = 1;
  int32_t dilation = 1;
  int32_t shift = 0;
  bool is_causal = false;
  WindowKind kind = WindowKind::Slide;

  ATTNOPS_HOST_DEVICE int64_t classes() const { return dilation < size ? dilation : size; }
  ATTNOPS_HOST_DEVICE int64_t length(int64_t residue) const {
    return ceil_div(size - residue, dilation);
  }
  /// A query and a key that it sees are less than a kernel apart.
  ATTNOPS_HOST_DEVICE int64_t bins() const { return 2 * int64_t{kernel} - 1; }

  /// The keys of a query, in a class of this length. The query itself is always among them.
  ATTNOPS_HOST_DEVICE Range seen_by(int64_t query, int64_t length) const {
    const int64_t last = length - 1;
    int64_t first = 0;
    if (kind == WindowKind::Block) {
      first = round_down(query - shift + kernel, kernel) - kernel + shift;
    } else {
      const int64_t leader = stride == 1 ? query : round_down(query, stride);
      first = is_causal ? clamp(leader + stride - 1, 0, last) - kernel + 1
                        : clamp(leader + stride / 2, 0, last) - kernel / 2;
      if (kind == WindowKind::Slide && !is_causal) {
        first = kernel < length ? clamp(first, 0, length - kernel) : 0;
      }
    }
    return Range{first, is_causal ? query + 1 : first + kernel}.within({0, length});
  }

  /// The queries that see a key, by bisection, since neither end of seen_by ever falls.
  ATTNOPS_HOST_DEVICE Range seeing(int64_t key, int64_t length) const {
    const auto first_where = [&](bool is_past) {
      Range open = Range{key - kernel + 1, key + kernel}.within({0, length});
      while (!open.empty()) {
        const int64_t middle = open.begin + open.size() / 2;
        const Range keys = seen_by(middle, length);
        open = (is_past ? keys.begin : keys.end) > key ? Range{open.begin, middle}
                                                       : Range{middle + 1, open.end};
      }
      return open.begin;
    };
    return {first_where(false), first_where(true)};
  }
};

struct Neighborhood {
  bool is_set = false;
  AxisWindow axes[kGridAxes];

  /// Of an axis, in the row-major numbering of the pixels, and in a table of relative biases.
  ATTNOPS_HOST_DEVICE int64_t pixel_stride(int axis) const {
    return (axis < 2 ? int64_t{axes[2].size} : 1) * (axis < 1 ? axes[1].size : 1);
  }
  ATTNOPS_HOST_DEVICE int64_t bin_stride(int axis) const {
    return (axis < 2 ? axes[2].bins() : 1) * (axis < 1 ? axes[1].bins() : 1);
  }
};

/// The walk's rule for one class of one axis. Its rows are keys if it `is_inverse`.
struct AxisRule {
  const AxisWindow& window;
  int64_t length;
  bool is_inverse;

  ATTNOPS_HOST_DEVICE Range seen_by(int /*axis*/, int64_t row) const {
    return is_inverse ? window.seeing(row, length) : window.seen_by(row, length);
  }
};

}  // namespace attnops::core

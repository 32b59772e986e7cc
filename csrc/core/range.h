#pragma once

#include <cstdint>

#include "core/host_device.h"

namespace attnops::core {

ATTNOPS_HOST_DEVICE constexpr int64_t ceil_div(int64_t n, int64_t step) {
  return (n + step - 1) / step;
}
ATTNOPS_HOST_DEVICE constexpr int64_t round_up(int64_t n, int64_t step) {
  return ceil_div(n, step) * step;
}
ATTNOPS_HOST_DEVICE constexpr int64_t round_down(int64_t n, int64_t step) {
  return n / step * step;
}
ATTNOPS_HOST_DEVICE constexpr int64_t clamp(int64_t n, int64_t low, int64_t high) {
  return n < low ? low : (n > high ? high : n);
}

/// The indices [begin, end), with begin <= end.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  ATTNOPS_HOST_DEVICE int64_t size() const { return end - begin; }
  ATTNOPS_HOST_DEVICE bool empty() const { return end == begin; }
  ATTNOPS_HOST_DEVICE Range shifted(int64_t by) const { return {begin + by, end + by}; }

  /// The part inside `bounds`. An empty result lies inside `bounds` too.
  ATTNOPS_HOST_DEVICE Range within(Range bounds) const {
    return {clamp(begin, bounds.begin, bounds.end), clamp(end, bounds.begin, bounds.end)};
  }

  /// The smallest range that holds the indices of both.
  ATTNOPS_HOST_DEVICE Range hull(Range other) const {
    if (empty() || other.empty()) {
      return empty() ? other : *this;
    }
    return {begin < other.begin ? begin : other.begin, end > other.end ? end : other.end};
  }
};

}  // namespace attnops::core

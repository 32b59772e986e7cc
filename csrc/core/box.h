#pragma once

#include "core/range.h"
#include "core/view.h"

// Queries and keys are points on some axes: one for a sequence, two for an image, three for a
// video. A tile is a box of them.
namespace attnops::core {

template <int Axes, class Index = int64_t>
struct Point {
  Index at[Axes];

  /// On one axis, a point is its number.
  ATTNOPS_HOST_DEVICE operator Index() const
    requires(Axes == 1)
  {
    return at[0];
  }
};

/// Its points are numbered in row-major order.
template <int Axes>
struct Box {
  Range along[Axes];

  ATTNOPS_HOST_DEVICE int64_t count() const {
    int64_t points = 1;
    for (const Range& range : along) {
      points *= range.size();
    }
    return points;
  }

  ATTNOPS_HOST_DEVICE bool empty() const { return count() == 0; }

  ATTNOPS_HOST_DEVICE Box within(const Box& bounds) const {
    Box part;
    for (int axis = 0; axis < Axes; ++axis) {
      part.along[axis] = along[axis].within(bounds.along[axis]);
    }
    return part;
  }

  ATTNOPS_HOST_DEVICE bool contains(const Box& other) const {
    bool inside = true;
    for (int axis = 0; axis < Axes; ++axis) {
      inside = inside && along[axis].begin <= other.along[axis].begin &&
               other.along[axis].end <= along[axis].end;
    }
    return inside;
  }
};

/// Where one head of a tensor keeps the row of each point.
template <int Axes>
struct Grid {
  /// The rows along the last axis, from the point 0 on.
  Slice origin;
  /// In elements. The last is origin.row_stride.
  int64_t strides[Axes];

  /// The rows along the last axis, from this point on.
  ATTNOPS_HOST_DEVICE Slice from(const Point<Axes>& point) const {
    int64_t offset = 0;
    for (int axis = 0; axis < Axes; ++axis) {
      offset += point.at[axis] * strides[axis];
    }
    Slice rows = origin;
    rows.data += offset << size_shift(origin.dtype);
    return rows;
  }

  /// Calls visit(number in the box, rows, count) for each line of the box along the last axis.
  template <class Visit>
  ATTNOPS_HOST_DEVICE void for_each_run(const Box<Axes>& box, const Visit& visit) const {
    const Range line = box.along[Axes - 1];
    for (int64_t number = 0, run = 0; number < box.count(); number += line.size(), ++run) {
      Point<Axes> first;
      first.at[Axes - 1] = line.begin;
      int64_t rest = run;
      for (int axis = Axes - 2; axis >= 0; --axis) {
        first.at[axis] = box.along[axis].begin + rest % box.along[axis].size();
        rest /= box.along[axis].size();
      }
      visit(number, from(first), line.size());
    }
  }
};

}  // namespace attnops::core

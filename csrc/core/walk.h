#pragma once

#include "core/box.h"

// The one walk over tiles. For a box of rows, it says which tiles of columns they meet and which of
// those need masking. Rows are queries and columns keys, or the reverse under the inverse rule.
//
// A rule says which columns a row sees, an axis at a time:
//
//     Range seen_by(int axis, int64_t row) const;
//
// A column is visible if it is visible on every axis. Neither end of that range may fall as `row`
// rises, so a box's first and last rows speak for all of it. A dense mask may hide more.
namespace attnops::core {

/// The columns that a box of rows sees.
template <int Axes>
struct Reach {
  Box<Axes> by_any;  // no row sees a column outside it
  Box<Axes> by_all;

  ATTNOPS_HOST_DEVICE bool needs_mask(const Box<Axes>& columns) const {
    return !by_all.contains(columns);
  }
};

template <class Rule, int Axes>
ATTNOPS_HOST_DEVICE Reach<Axes> reach_of(const Rule& rule, const Box<Axes>& rows) {
  Reach<Axes> reach;
  for (int axis = 0; axis < Axes && !rows.empty(); ++axis) {
    const Range first = rule.seen_by(axis, rows.along[axis].begin);
    const Range last = rule.seen_by(axis, rows.along[axis].end - 1);
    reach.by_any.along[axis] = {first.begin, last.end};
    reach.by_all.along[axis] = {last.begin, first.end > last.begin ? first.end : last.begin};
  }
  return reach;
}

template <int Axes>
struct TileShape {
  int32_t sizes[Axes];
  /// Along the last axis, tiles start at multiples of this, which divides their size.
  int32_t alignment = 1;

  /// The columns of all the tiles that a walk over `reached` meets.
  ATTNOPS_HOST_DEVICE Box<Axes> cover(Box<Axes> reached) const {
    Range& last = reached.along[Axes - 1];
    const bool is_empty = reached.empty();
    last.begin = round_down(last.begin, alignment);
    return is_empty ? Box<Axes>{} : reached;
  }
};

/// The tiles of a reach, in row-major order, each named by its first column:
///
///     for (auto corner = walk.first(); walk.has(corner); corner = walk.after(corner))
///
/// Index must hold a column's number plus a tile's size. A GPU takes 32 bits, to save registers.
template <int Axes, class Index = int64_t>
class Walk {
 public:
  using Corner = Point<Axes, Index>;

  /// Part `part` of `parts`, which share the tiles out along the first axis. Some may get none.
  ATTNOPS_HOST_DEVICE Walk(const Reach<Axes>& reach, const TileShape<Axes>& shape, int part = 0,
                           int parts = 1) {
    Box<Axes> covered = shape.cover(reach.by_any);
    if (parts > 1) {
      const Range all = covered.along[0];
      const int64_t share = round_up(ceil_div(all.size(), parts), shape.sizes[0]);
      covered.along[0] = Range{0, share}.shifted(all.begin + part * share).within(all);
    }
    for (int axis = 0; axis < Axes; ++axis) {
      axes_[axis] = {static_cast<Index>(covered.along[axis].begin),
                     static_cast<Index>(covered.along[axis].end),
                     static_cast<Index>(reach.by_all.along[axis].begin),
                     static_cast<Index>(reach.by_all.along[axis].end),
                     static_cast<Index>(shape.sizes[axis])};
    }
  }

  ATTNOPS_HOST_DEVICE Corner first() const {
    Corner corner;
    for (int axis = 0; axis < Axes; ++axis) {
      corner.at[axis] = axes_[axis].begin;
    }
    return corner;
  }

  ATTNOPS_HOST_DEVICE Corner after(Corner corner) const {
    for (int axis = Axes - 1; axis > 0; --axis) {
      corner.at[axis] += axes_[axis].step;
      if (corner.at[axis] < axes_[axis].end) {
        return corner;
      }
      corner.at[axis] = axes_[axis].begin;
    }
    corner.at[0] += axes_[0].step;
    return corner;
  }

  ATTNOPS_HOST_DEVICE bool has(const Corner& corner) const { return corner.at[0] < axes_[0].end; }
  ATTNOPS_HOST_DEVICE bool empty() const { return !has(first()); }

  /// Whether a tile of this shape at any corner, on the walk or not, overlaps one of the walk's.
  ATTNOPS_HOST_DEVICE bool meets(const Corner& corner) const {
    bool overlaps = !empty();
    for (int axis = 0; axis < Axes; ++axis) {
      overlaps = overlaps && corner.at[axis] < axes_[axis].end &&
                 corner.at[axis] + axes_[axis].step > axes_[axis].begin;
    }
    return overlaps;
  }

  /// A tile's size along one axis, which is less than the shape's at the far end.
  ATTNOPS_HOST_DEVICE int size(const Corner& corner, int axis = Axes - 1) const {
    const Index left = axes_[axis].end - corner.at[axis];
    return static_cast<int>(axes_[axis].step < left ? axes_[axis].step : left);
  }

  ATTNOPS_HOST_DEVICE Box<Axes> tile(const Corner& corner) const {
    Box<Axes> box;
    for (int axis = 0; axis < Axes; ++axis) {
      box.along[axis] = Range{0, size(corner, axis)}.shifted(corner.at[axis]);
    }
    return box;
  }

  /// All the tiles together.
  ATTNOPS_HOST_DEVICE Box<Axes> covered() const {
    Box<Axes> box;
    for (int axis = 0; axis < Axes; ++axis) {
      box.along[axis] = {axes_[axis].begin, axes_[axis].end};
    }
    return box;
  }

  /// On one axis: the columns that every row sees, from the corner of a tile on.
  ATTNOPS_HOST_DEVICE Range whole() const
    requires(Axes == 1)
  {
    const Axis& axis = axes_[0];
    const Index skipped = axis.whole_begin > axis.begin ? axis.whole_begin - axis.begin : 0;
    const Index begin = axis.begin + (skipped + axis.step - 1) / axis.step * axis.step;
    const Index end = axis.whole_end < axis.end ? axis.whole_end : axis.end;
    return {begin, end > begin ? end : begin};
  }

  /// False if every row sees every column of the tile, and it has the full shape.
  ATTNOPS_HOST_DEVICE bool needs_mask(const Corner& corner) const {
    bool is_whole = true;
    for (int axis = 0; axis < Axes; ++axis) {
      is_whole = is_whole && corner.at[axis] >= axes_[axis].whole_begin &&
                 corner.at[axis] + axes_[axis].step <= axes_[axis].whole_end;
    }
    return !is_whole;
  }

 private:
  struct Axis {
    Index begin, end;
    Index whole_begin, whole_end;  // what all the rows see
    Index step;
  };

  Axis axes_[Axes];
};

}  // namespace attnops::core

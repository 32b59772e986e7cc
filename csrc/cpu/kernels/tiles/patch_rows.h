#pragma once

#include <cstdlib>
#include <vector>

#include "core/box.h"
#include "cpu/kernels/vectors/transfer.h"
#include "cpu/patches.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// Where a patch's queries and keys lie in tensors, and which keys each query reaches.
class PatchRows {
 public:
  PatchRows(const core::Problem& problem, const Patches& patches)
      : neighborhood_(problem.neighborhood), patches_(patches) {}

  /// Enough for the lines, though not for the single queries.
  void locate(int64_t number) { patch_ = patches_.at(number); }

  void start(int64_t number) {
    locate(number);
    const Span& along = patch_.spans[Patch::kAlong];
    const int64_t across = patch_.keys_across();
    const int64_t queries_across = patch_.queries_across();
    queries_.clear();
    for (int64_t x = along.queries.begin; x < along.queries.end; ++x) {
      const Range seen = window(Patch::kAlong).seen_by(x, along.length).shifted(-along.keys.begin);
      for (int64_t place = 0; place < queries_across; ++place) {
        queries_.push_back({{seen.begin * across, seen.end * across}, x, place});
      }
    }
  }

  struct Query {
    Range keys;            // whole cross-sections
    int64_t along, place;  // its pixel in the class, and its number in the cross-section
  };

  const Patch& patch() const { return patch_; }
  const Query& query(int64_t number) const { return queries_[number]; }
  int64_t panel_rows() const { return patch_.queries_across() * patches_.panel_length; }

  /// For each of a patch's spans.
  int axis_of(int span) const { return patches_.axes[span]; }
  const core::AxisWindow& window(int span) const { return neighborhood_.axes[axis_of(span)]; }

  /// As the walk's rule, on one axis.
  Range seen_by(int /*axis*/, int64_t number) const { return queries_[number].keys; }

  /// Calls visit(the first query, rows, count) for each run of queries that lie evenly spaced.
  template <class Visit>
  void for_each_run(const core::View& view, int64_t head, const Visit& visit) const {
    const core::Grid<core::kGridAxes> grid = grid_of(view, head);
    const auto& [outer, inner, along] = patch_.spans;
    if (patch_.queries_across() == 1) {
      visit(0, grid.from({outer.queries.begin, inner.queries.begin, along.queries.begin}),
            along.queries.size());
      return;
    }
    int64_t first = 0;
    for (int64_t x = along.queries.begin; x < along.queries.end; ++x) {
      for (int64_t z = outer.queries.begin; z < outer.queries.end; ++z) {
        Slice rows = grid.from({z, inner.queries.begin, x});
        rows.row_stride = grid.strides[1];
        visit(first, rows, inner.queries.size());
        first += inner.queries.size();
      }
    }
  }

  /// Calls visit(rows, count) for each line of queries along the patch.
  template <class Visit>
  void for_each_query_line(const core::View& view, int64_t head, const Visit& visit) const {
    const core::Grid<core::kGridAxes> grid = grid_of(view, head);
    const auto& [outer, inner, along] = patch_.spans;
    for (int64_t z = outer.queries.begin; z < outer.queries.end; ++z) {
      for (int64_t y = inner.queries.begin; y < inner.queries.end; ++y) {
        visit(grid.from({z, y, along.queries.begin}), along.queries.size());
      }
    }
  }

  /// Calls visit(the first key, rows, count) for each line of `keys` along the patch. A line's keys
  /// are keys_across() apart.
  template <class Visit>
  void for_each_line(const core::View& view, int64_t head, Range keys, const Visit& visit) const {
    const core::Grid<core::kGridAxes> grid = grid_of(view, head);
    for_each_line({patch_.spans[0].keys, patch_.spans[1].keys}, keys,
                  [&](int64_t first, const core::Point<core::kGridAxes>& point, int64_t count) {
                    visit(first, grid.from(point), count);
                  });
  }

  /// The same for the lines through a part of the cross-section, with their first points.
  template <class Visit>
  void for_each_line(const core::Box<2>& section, Range keys, const Visit& visit) const {
    const auto& [outer, inner, along] = patch_.spans;
    const int64_t across = patch_.keys_across();
    const auto [first_x, first_place] = std::div(keys.begin, across);
    const auto [end_x, end_place] = std::div(keys.end, across);
    for (int64_t z = section.along[0].begin; z < section.along[0].end; ++z) {
      for (int64_t y = section.along[1].begin; y < section.along[1].end; ++y) {
        const int64_t place = (z - outer.keys.begin) * inner.keys.size() + y - inner.keys.begin;
        const int64_t x = first_x + (place < first_place ? 1 : 0);
        if (const int64_t count = end_x + (place < end_place ? 1 : 0) - x; count > 0) {
          visit(x * across + place, core::Point<core::kGridAxes>{z, y, along.keys.begin + x},
                count);
        }
      }
    }
  }

  /// The point of a query with this place in the cross-section, and the part of that which it sees.
  core::Point<core::kGridAxes> point_of(int64_t place, int64_t along) const {
    const auto [z, y] = std::div(place, patch_.spans[1].queries.size());
    return {patch_.spans[0].queries.begin + z, patch_.spans[1].queries.begin + y, along};
  }
  core::Box<2> section_seen_by(const core::Point<core::kGridAxes>& point) const {
    return {window(0).seen_by(point.at[0], patch_.spans[0].length),
            window(1).seen_by(point.at[1], patch_.spans[1].length)};
  }

  /// A point's number in the whole grid's row-major order.
  int64_t pixel_of(const core::Point<core::kGridAxes>& point) const {
    int64_t pixel = 0;
    for (int span = 0; span < core::kGridAxes; ++span) {
      pixel += (patch_.spans[span].residue + point.at[span] * window(span).dilation) *
               neighborhood_.pixel_stride(axis_of(span));
    }
    return pixel;
  }
  int64_t pixel_step() const {
    return window(Patch::kAlong).dilation * neighborhood_.pixel_stride(axis_of(Patch::kAlong));
  }

 private:
  core::Grid<core::kGridAxes> grid_of(const core::View& view, int64_t head) const {
    core::Grid<core::kGridAxes> grid{view.first, {}};
    int64_t offset = patch_.sample * view.batch_strides[0] + head * view.head_stride;
    for (int span = 0; span < core::kGridAxes; ++span) {
      const int64_t stride = view.batch_strides[1 + axis_of(span)];
      offset += patch_.spans[span].residue * stride;
      grid.strides[span] = window(span).dilation * stride;
    }
    grid.origin.data += offset << core::size_shift(view.first.dtype);
    grid.origin.row_stride = grid.strides[Patch::kAlong];
    return grid;
  }

  const core::Neighborhood& neighborhood_;
  const Patches& patches_;
  Patch patch_;
  std::vector<Query> queries_;
};

}  // namespace attnops::cpu::ATTNOPS_ISA

#include "cuda/grid_plan.h"

#include <algorithm>
#include <tuple>

namespace attnops::cuda {
namespace {

/// As near a cube as the grid allows, since that reaches the fewest keys.
BoxShape box_of(const core::Neighborhood& grid, int rows) {
  BoxShape box;
  for (; rows > 1; rows /= 2) {
    const auto is_worse = [&](int axis, int other) {
      const auto rank = [&](int each) {
        const int64_t side = int64_t{1} << box.bits[each];
        const core::AxisWindow& window = grid.axes[each];
        return std::tuple(side >= window.length(0), window.size == 1, side);
      };
      return rank(axis) > rank(other);
    };
    int best = core::kGridAxes - 1;
    for (int axis = best - 1; axis >= 0; --axis) {
      best = is_worse(best, axis) ? axis : best;
    }
    ++box.bits[best];
  }
  return box;
}

}  // namespace

Arguments in_tiles(const Arguments& arguments, const TiledKernel& kernel) {
  Arguments tiled = arguments;
  core::Problem& problem = tiled.problem;
  if (!problem.on_grid()) {
    return tiled;
  }
  const core::Neighborhood& grid = problem.neighborhood;
  tiled.own_box = box_of(grid, kernel.rows);
  tiled.passing_box = box_of(grid, kernel.columns);
  problem.batch_shape.axes = 1;
  problem.batches = problem.batch_shape.sizes[0];
  problem.queries = kernel.rows;
  int last_long_axis = 0;
  for (int axis = 0; axis < core::kGridAxes; ++axis) {
    const core::AxisWindow& window = grid.axes[axis];
    problem.queries *=
        window.classes() * core::ceil_div(window.length(0), int64_t{1} << tiled.own_box.bits[axis]);
    last_long_axis = window.size > 1 ? axis : last_long_axis;
  }
  problem.keys = problem.queries;
  // These are contiguous, so a pixel's number is its row.
  for (core::View* view : {&tiled.results.out, &tiled.results.lse, &tiled.results.softmax,
                           &tiled.terms, &tiled.doubts, &tiled.gradients.lse,
                           &tiled.gradients.query, &tiled.gradients.key, &tiled.gradients.value}) {
    view->first.row_stride = view->batch_strides[1 + last_long_axis];
  }
  return tiled;
}

int64_t window_keys(const core::Neighborhood& grid) {
  int64_t keys = 1;
  for (const core::AxisWindow& window : grid.axes) {
    keys *= std::min<int64_t>(window.kernel, window.length(0));
  }
  return keys;
}

}  // namespace attnops::cuda

#include "cpu/patches.h"

#include <limits>

#include "core/dropout.h"

namespace attnops::cpu {
namespace {

using core::AxisWindow;
using core::Range;
using Sizes = std::array<int64_t, core::kGridAxes>;

constexpr int64_t kMostPanelRows = 64;
/// A tile's keys and values, which are gathered and then packed, stay in L2.
constexpr int64_t kPatchTileBytes = 256 << 10;

/// This many consecutive queries see the same keys, causality aside.
int64_t period_of(const AxisWindow& window) {
  return window.kind == core::WindowKind::Block ? window.kernel : window.stride;
}

/// The keys of a run of queries, away from the borders.
int64_t reach_of(const AxisWindow& window, int64_t queries) {
  return std::min(window.length(0),
                  window.kernel + std::max<int64_t>(0, queries - period_of(window)));
}

/// Calls visit(size, the share of such runs that is filled) for the sizes of run that are worth
/// trying: whole periods, or parts of one.
template <class Visit>
void for_each_size(const AxisWindow& window, int64_t most, const Visit& visit) {
  const int64_t length = window.length(0);
  const int64_t period = std::min(period_of(window), length);
  for (int64_t size = 1; size <= std::min(most, length); ++size) {
    if (size < period || size % period == 0 || size == length) {
      const int64_t whole = size < period ? period : length;
      visit(size, static_cast<double>(whole) / static_cast<double>(core::round_up(whole, size)));
    }
  }
}

/// The panel that costs least for each query. A small one computes fewer hidden pairs, and a large
/// one shares each key's packing and each product's overhead between more rows.
Sizes choose_panel(const std::array<AxisWindow, core::kGridAxes>& windows) {
  // In pairs of a query and a key.
  constexpr double kCostOfPacking = 45;
  constexpr double kCostOfPanel = 200;
  constexpr int64_t kVector = 16;
  constexpr int64_t kMicroRows = 6;
  Sizes best{1, 1, 1};
  double least = std::numeric_limits<double>::infinity();
  for_each_size(windows[0], kMostPanelRows, [&](int64_t outer, double outer_fill) {
    for_each_size(windows[1], kMostPanelRows / outer, [&](int64_t inner, double inner_fill) {
      const int64_t across = outer * inner;
      const int64_t keys_across = reach_of(windows[0], outer) * reach_of(windows[1], inner);
      for_each_size(windows[2], kMostPanelRows / across, [&](int64_t along, double) {
        const int64_t rows = across * along;
        const auto keys = static_cast<double>(keys_across * reach_of(windows[2], along) + kVector);
        // Rows past the last whole micro-tile take a slower one.
        const auto slowed_rows = static_cast<double>(rows + (rows % kMicroRows == 0 ? 0 : 2));
        const double cost = ((keys * slowed_rows + kCostOfPanel) / static_cast<double>(rows) +
                             kCostOfPacking * static_cast<double>(keys_across) / across) /
                            (0.5 + 0.5 * outer_fill * inner_fill);
        if (cost < least) {
          least = cost;
          best = {outer, inner, along};
        }
      });
    });
  });
  return best;
}

/// Runs of at most `size` queries that cross no border between periods needlessly.
std::vector<Span> cut_axis(const AxisWindow& window, int64_t size, int64_t& colours) {
  const int64_t period = period_of(window);
  std::vector<Span> spans;
  colours = 1;
  for (int64_t residue = 0; residue < window.classes(); ++residue) {
    const int64_t length = window.length(residue);
    const int64_t first_span = std::ssize(spans);
    int64_t overlapping = first_span;  // the first span that shares a key with the latest
    for (int64_t begin = 0; begin < length; begin = spans.back().queries.end) {
      int64_t end = std::min(begin + size, length);
      if (size < length && (size < period || begin < window.shift)) {
        const int64_t border =
            core::round_down(begin - window.shift + period, period) + window.shift;
        end = std::min(end, border);
      }
      const Range keys{window.seen_by(begin, length).begin, window.seen_by(end - 1, length).end};
      spans.push_back({residue, length, {begin, end}, keys, std::ssize(spans) - first_span});
      while (spans[overlapping].keys.end <= keys.begin) {
        ++overlapping;
      }
      colours = std::max(colours, std::ssize(spans) - overlapping);
    }
  }
  for (Span& span : spans) {
    span.colour %= colours;
  }
  return spans;
}

}  // namespace

Patches::Patches(const core::Problem& problem) : samples_(problem.batch_shape.sizes[0]) {
  const auto& given = problem.neighborhood.axes;
  // Rows are nearest in memory on the last axis, unless that is too short to fill a block.
  for (const int axis : {1, 0}) {
    if (given[axes[axis]].length(0) > 2 * given[axes[2]].length(0) &&
        given[axes[2]].length(0) < 16) {
      std::swap(axes[axis], axes[2]);
    }
  }
  const std::array windows{given[axes[0]], given[axes[1]], given[axes[2]]};
  Sizes sizes = choose_panel(windows);
  panel_length = sizes[2];

  // As long as one block holds it, in even parts. One tile holds it too, unless so short a patch
  // would share too many of its keys with the next.
  const int64_t key_bytes = (problem.dtype() == core::DType::Float64 ? 8 : 4) *
                            std::max<int64_t>(1, problem.depth + problem.value_depth);
  const int64_t tile_keys =
      core::clamp(core::round_down(kPatchTileBytes / key_bytes, core::kDropoutRun), 128, 1024);
  const int64_t keys_across = reach_of(windows[0], sizes[0]) * reach_of(windows[1], sizes[1]);
  const int64_t fitting = tile_keys / keys_across - reach_of(windows[2], 1) + 1;
  int64_t along = kMostBlockRows / (sizes[0] * sizes[1]);
  along = fitting >= int64_t{3} * windows[2].kernel ? std::min(along, fitting) : along;
  const int64_t period = period_of(windows[2]);
  const int64_t step = period <= along ? std::max(period, panel_length) : panel_length;
  const int64_t length = windows[2].length(0);
  const int64_t parts = core::ceil_div(length, std::max(step, core::round_down(along, step)));
  sizes[2] = length <= along && windows[2].shift == 0
                 ? length
                 : core::round_up(core::ceil_div(length, parts), step);

  Sizes most_queries{};
  Sizes most_keys{};
  for (int axis = 0; axis < core::kGridAxes; ++axis) {
    spans_[axis] = cut_axis(windows[axis], sizes[axis], colours_[axis]);
    for (const Span& span : spans_[axis]) {
      most_queries[axis] = std::max(most_queries[axis], span.queries.size());
      most_keys[axis] = std::max(most_keys[axis], span.keys.size());
    }
  }
  const int64_t across = most_queries[0] * most_queries[1];
  panel_length = std::min(panel_length, most_queries[2]);
  tiling = {across * most_queries[2], across * panel_length,
            std::min(tile_keys, core::round_up(most_keys[0] * most_keys[1] * most_keys[2],
                                               core::kDropoutRun))};
}

int64_t Patches::count() const {
  return samples_ * std::ssize(spans_[0]) * std::ssize(spans_[1]) * std::ssize(spans_[2]);
}

Patch Patches::at(int64_t number) const {
  Patch patch;
  for (int axis = core::kGridAxes - 1; axis >= 0; --axis) {
    patch.spans[axis] = spans_[axis][number % std::ssize(spans_[axis])];
    number /= std::ssize(spans_[axis]);
  }
  patch.sample = number;
  return patch;
}

int64_t Patches::colour_of(const Patch& patch) const {
  return (patch.spans[0].colour * colours_[1] + patch.spans[1].colour) * colours_[2] +
         patch.spans[2].colour;
}

}  // namespace attnops::cpu

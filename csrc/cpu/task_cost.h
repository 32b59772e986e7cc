#pragma once

#include "core/sequence.h"
#include "cpu/schedule.h"

// Estimates of what a block costs.
namespace attnops::cpu {

/// With fewer rows, packing the keys would take much of a block's time.
constexpr int64_t kMinRows = 48;

/// The (query, key) pairs that `queries` see, estimated from the first, middle and last of them.
inline double visible_pairs(const core::Problem& problem, const core::Sequence& sequence,
                            core::Range queries) {
  if (queries.empty()) {
    return 0;
  }
  const core::Band band = sequence.band(problem.window);
  const auto seen_by = [&](int64_t query) { return band.seen_by(0, query).size(); };
  const int64_t samples = seen_by(queries.begin) + 2 * seen_by((queries.begin + queries.end) / 2) +
                          seen_by(queries.end - 1);
  return static_cast<double>(samples) * static_cast<double>(queries.size()) / 4;
}

inline double cost_of(const core::Problem& problem, const Block& block, double pairs) {
  constexpr double kSoftmaxCost = 16;   // per pair
  constexpr double kTransferCost = 12;  // per element of a row that is read or written
  const double width = static_cast<double>(problem.depth + problem.value_depth) + kSoftmaxCost;
  const auto rows_moved = static_cast<double>(block.rows() + block.keys.size() + 1);
  return width * (pairs + kTransferCost * rows_moved);
}

/// The pairs of a block that its lists show.
inline double listed_pairs(const core::BlockMap& map, const Block& block) {
  double pairs = 0;
  const core::Range rows = map.rows_of(block.queries);
  const int64_t heads = map.heads == 1 ? 1 : block.heads.size();
  for (int64_t head = block.heads.begin; head < block.heads.begin + heads; ++head) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const core::BlockKind* kinds = map.row(block.batch, head, row);
      const int64_t listed =
          map.columns - std::count(kinds, kinds + map.columns, core::BlockKind::Hidden);
      pairs += static_cast<double>(std::min(listed * map.block_keys, block.keys.size()) *
                                   map.queries_of(row).within(block.queries).size());
    }
  }
  return map.heads == 1 ? pairs * static_cast<double>(block.heads.size()) : pairs;
}

/// Narrows the block to the keys that its queries see. Block lists change only its cost: they need
/// not move forward with the queries, which the turns of cells count on.
inline Task task_for(const core::Problem& problem, const core::Sequence& sequence, Block block) {
  block.keys = core::visible_keys(problem, sequence, block.queries);
  if (problem.programs.blocks) {
    const double listed = listed_pairs(problem.programs.blocks, block);
    Block moved = block;
    moved.keys = {0, static_cast<int64_t>(listed) / std::max<int64_t>(1, block.rows())};
    return {block, cost_of(problem, moved, listed)};
  }
  const double pairs =
      visible_pairs(problem, sequence, block.queries) * static_cast<double>(block.heads.size());
  return {block, cost_of(problem, block, pairs)};
}

}  // namespace attnops::cpu

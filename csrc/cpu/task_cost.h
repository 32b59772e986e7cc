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

/// Narrows the block to the keys that its queries see.
inline Task task_for(const core::Problem& problem, const core::Sequence& sequence, Block block) {
  block.keys = core::visible_keys(problem, sequence, block.queries);
  const double pairs =
      visible_pairs(problem, sequence, block.queries) * static_cast<double>(block.heads.size());
  return {block, cost_of(problem, block, pairs)};
}

}  // namespace attnops::cpu

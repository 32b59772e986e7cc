#pragma once

#include "core/problem.h"
#include "core/range.h"

namespace attnops::core {

/// One batch entry, padded or packed: where its rows start and how many are real.
struct Sequence {
  int64_t first_query_row = 0;
  int64_t first_key_row = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  /// Query i sits at position first_position + i among the keys.
  int64_t first_position = 0;
};

ATTNOPS_HOST_DEVICE Sequence sequence_of(const Problem& problem, int64_t batch) {
  Sequence sequence;
  if (problem.packed()) {
    sequence.first_query_row = problem.query_starts[batch];
    sequence.first_key_row = problem.key_starts[batch];
    sequence.queries = problem.query_starts[batch + 1] - sequence.first_query_row;
    sequence.keys = problem.key_starts[batch + 1] - sequence.first_key_row;
  } else {
    sequence.queries = problem.query_lengths ? problem.query_lengths[batch] : problem.queries;
    sequence.keys = problem.key_lengths ? problem.key_lengths[batch] : problem.keys;
  }
  sequence.first_position =
      problem.query_offset + (problem.align_end ? sequence.keys - sequence.queries : 0);
  return sequence;
}

/// The keys that lengths, causality and the window leave to any of these real queries. A dense
/// mask may hide more.
ATTNOPS_HOST_DEVICE Range visible_keys(const Problem& problem, const Sequence& sequence,
                                       Range queries) {
  if (queries.empty()) {
    return {};
  }
  const Range positions = queries.shifted(sequence.first_position);
  return Range{positions.begin - problem.window_left, positions.end + problem.window_right}.within(
      {0, sequence.keys});
}

}  // namespace attnops::core

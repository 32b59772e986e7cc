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

/// Lengths are clamped to the tensors, since those on a GPU cannot be checked without a wait.
ATTNOPS_HOST_DEVICE Sequence sequence_of(const Problem& problem, int64_t batch) {
  Sequence sequence{0, 0, problem.queries, problem.keys};
  if (problem.packed()) {
    const auto place = [&](const Lengths& starts, int64_t tokens, int64_t& first, int64_t& count) {
      first = clamp(starts[batch], 0, tokens);
      count = clamp(clamp(starts[batch + 1], 0, tokens) - first, 0, count);
    };
    place(problem.query_starts, problem.query_tokens, sequence.first_query_row, sequence.queries);
    place(problem.key_starts, problem.key_tokens, sequence.first_key_row, sequence.keys);
  }
  if (problem.query_lengths) {
    sequence.queries = clamp(problem.query_lengths[batch], 0, problem.queries);
  }
  if (problem.key_lengths) {
    sequence.keys = clamp(problem.key_lengths[batch], 0, problem.keys);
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

/// The inverse: the real queries that may see any of these real keys.
ATTNOPS_HOST_DEVICE Range seeing_queries(const Problem& problem, const Sequence& sequence,
                                         Range keys) {
  if (keys.empty()) {
    return {};
  }
  return Range{keys.begin - problem.window_right, keys.end + problem.window_left}
      .shifted(-sequence.first_position)
      .within({0, sequence.queries});
}

}  // namespace attnops::core

#pragma once

#include "core/dropout.h"
#include "core/problem.h"
#include "core/walk.h"

// A batch of sequences, as an instance of the walk on one axis.
namespace attnops::core {

/// One batch entry, padded or packed: where its rows start and how many are real.
struct Sequence {
  int64_t first_query_row = 0;
  int64_t first_key_row = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  /// Query i sits at position first_position + i among the keys.
  int64_t first_position = 0;

  /// Which real keys each real query sees, by lengths, causality and the window.
  ATTNOPS_HOST_DEVICE Band band(const Window& window) const {
    return {queries, keys, first_position, window.left, window.right};
  }

  /// `head` is one head of a view with a row for each query, or for each key.
  ATTNOPS_HOST_DEVICE Grid<1> query_rows(const Slice& head) const {
    return {head.from(first_query_row), {head.row_stride}};
  }
  ATTNOPS_HOST_DEVICE Grid<1> key_rows(const Slice& head) const {
    return {head.from(first_key_row), {head.row_stride}};
  }
};

/// The lengths must have been checked.
ATTNOPS_HOST_DEVICE Sequence sequence_of(const Problem& problem, int64_t batch) {
  Sequence sequence{0, 0, problem.queries, problem.keys};
  if (problem.packed()) {
    sequence.first_query_row = problem.query_starts[batch];
    sequence.first_key_row = problem.key_starts[batch];
    sequence.queries = problem.query_starts[batch + 1] - sequence.first_query_row;
    sequence.keys = problem.key_starts[batch + 1] - sequence.first_key_row;
  }
  if (problem.query_lengths) {
    sequence.queries = problem.query_lengths[batch];
  }
  if (problem.key_lengths) {
    sequence.keys = problem.key_lengths[batch];
  }
  sequence.first_position = problem.window.first_position(sequence.queries, sequence.keys);
  return sequence;
}

/// Tiles of keys start at whole dropout runs, so that no run's bits are drawn twice.
ATTNOPS_HOST_DEVICE TileShape<1> key_tiles(int64_t keys) {
  return {{static_cast<int32_t>(keys)}, kDropoutRun};
}

/// The keys that any of these real queries sees.
ATTNOPS_HOST_DEVICE Range visible_keys(const Problem& problem, const Sequence& sequence,
                                       Range queries) {
  return reach_of(sequence.band(problem.window), Box<1>{queries}).by_any.along[0];
}

}  // namespace attnops::core

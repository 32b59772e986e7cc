#pragma once

#include "core/sequence.h"
#include "cuda/arguments.h"
#include "cuda/engines/registers.h"

// A block's place in the problem. It lives in shared memory and is read where it is needed, which
// leaves the registers to the sums.
namespace attnops::cuda {

/// A query's or key's number. Unsigned, since a tile may reach past 2^31.
using Index = uint32_t;

/// What a block works on.
struct alignas(16) Item {
  core::Sequence sequence;
  int64_t batch;
  /// At head 0 and the sequence's first query.
  const std::byte *query, *out_gradient, *mask, *terms;
  /// At the block's own head and the sequence's first key.
  const std::byte *key, *value;
  const std::byte* shown;  // the regions of the block's own rows, at its first head
  int64_t first_row;
  int64_t mask_offset;  // of the first row, in the copies of the mask gradient
  int64_t table_copy;
  int32_t first_head;
  int32_t real_rows;
  int32_t first_column;
  int32_t split;
};

/// It follows the engine's shared memory.
template <class Engine>
ATTNOPS_DEVICE Item stored_item() {
  return load_shared<Item>(Engine::kSharedBytes);
}

/// A query of a tile.
struct alignas(16) Row {
  Index first_key, end_key;  // visible, the dense mask aside
  Index head, query;
  int64_t position;
  const std::byte* mask;
};

ATTNOPS_DEVICE Item make_item(const Arguments& arguments, int64_t batch, int64_t head) {
  const core::Problem& problem = arguments.problem;
  Item item{};
  item.sequence = core::sequence_of(problem, batch);
  item.batch = batch;
  item.first_head = static_cast<int32_t>(head);
  enum : uint8_t { kQuery, kOutGradient, kTerms, kMask, kKey, kValue, kViews };
  const core::View* views[kViews] = {&problem.query,   &arguments.gradients.out,
                                     &arguments.terms, &problem.mask,
                                     &problem.key,     &problem.value};
  // As View::offset, but the views share the divisions.
  int64_t offsets[kViews] = {};
  ATTNOPS_ROLLED
  for (int axis = problem.batch_shape.axes - 1; axis >= 0; --axis) {
    const int64_t index = axis > 0 ? take_digit(batch, problem.batch_shape.sizes[axis]) : batch;
    for_each<kViews>([&](int n) { offsets[n] += index * views[n]->batch_strides[axis]; });
  }
  const auto start = [&](int n, int64_t own_head, int64_t row) {
    const core::Slice& first = views[n]->first;
    const int64_t offset = offsets[n] + own_head * views[n]->head_stride + row * first.row_stride;
    return first.data + (offset << core::size_shift(first.dtype));
  };
  item.query = start(kQuery, 0, item.sequence.first_query_row);
  item.out_gradient = start(kOutGradient, 0, item.sequence.first_query_row);
  item.terms = start(kTerms, 0, item.sequence.first_query_row);
  item.mask = start(kMask, 0, 0);
  item.key = start(kKey, head / problem.heads_per_key_head, item.sequence.first_key_row);
  item.value = start(kValue, head / problem.heads_per_value_head, item.sequence.first_key_row);
  return item;
}

/// A row beyond the sequence sees no key.
ATTNOPS_DEVICE Row make_row(const core::Problem& problem, const Item& item, Index head,
                            Index query) {
  const core::Range keys = query < item.sequence.queries
                               ? item.sequence.band(problem.window).seen_by(0, query)
                               : core::Range{};
  const int64_t mask_offset =
      head * problem.mask.head_stride + query * problem.mask.first.row_stride;
  return {static_cast<Index>(keys.begin),
          static_cast<Index>(keys.end),
          head,
          query,
          item.sequence.first_position + query,
          item.mask + (mask_offset << core::size_shift(problem.mask.first.dtype))};
}

}  // namespace attnops::cuda

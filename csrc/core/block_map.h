#pragma once

#include "core/range.h"

// Block lists, as the walk reads them: a byte for each block of each sample and head.
namespace attnops::core {

enum class BlockKind : uint8_t { Hidden, Partial, Full };

struct BlockMap {
  /// Contiguous, (batches, heads, rows, columns). An axis of 1 serves every sample or head.
  BlockKind* kinds = nullptr;
  int64_t batches = 1, heads = 1, rows = 0, columns = 0;
  int64_t block_queries = 1, block_keys = 1;

  ATTNOPS_HOST_DEVICE explicit operator bool() const { return kinds != nullptr; }
  ATTNOPS_HOST_DEVICE int64_t all_rows() const { return batches * heads * rows; }

  ATTNOPS_HOST_DEVICE BlockKind* row(int64_t batch, int64_t head, int64_t number) const {
    const int64_t matrix = (batches == 1 ? 0 : batch) * heads + (heads == 1 ? 0 : head);
    return kinds + (matrix * rows + number) * columns;
  }

  /// The rows and the columns that hold some queries or keys, and the reverse.
  ATTNOPS_HOST_DEVICE Range rows_of(Range queries) const {
    return {queries.begin / block_queries, ceil_div(queries.end, block_queries)};
  }
  ATTNOPS_HOST_DEVICE Range columns_of(Range keys) const {
    return {keys.begin / block_keys, ceil_div(keys.end, block_keys)};
  }
  ATTNOPS_HOST_DEVICE Range queries_of(int64_t number) const {
    return Range{0, block_queries}.shifted(number * block_queries);
  }
  ATTNOPS_HOST_DEVICE Range keys_of(int64_t column) const {
    return Range{0, block_keys}.shifted(column * block_keys);
  }
};

}  // namespace attnops::core

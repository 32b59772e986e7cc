#pragma once

#include "core/range.h"

namespace attnops::core {

/// Positions stay within +-kMaxQueryOffset plus a length, so a window of kUnbounded hides nothing
/// and no sum of the two overflows.
constexpr int64_t kMaxQueryOffset = int64_t{1} << 60;
constexpr int64_t kUnbounded = int64_t{1} << 61;

/// The options that place a sequence's queries among its keys, and bound what they see.
struct Window {
  int64_t left = kUnbounded;
  int64_t right = kUnbounded;  // 0 when causal
  int64_t query_offset = 0;
  bool align_end = false;

  /// Query i sits at this position plus i.
  ATTNOPS_HOST_DEVICE int64_t first_position(int64_t queries, int64_t keys) const {
    return query_offset + (align_end ? keys - queries : 0);
  }
};

/// The walk's rule for a sequence: each row sees the columns within a window around its position.
struct Band {
  int64_t rows, columns;
  int64_t first_position;
  int64_t left, right;

  ATTNOPS_HOST_DEVICE Range seen_by(int /*axis*/, int64_t row) const {
    return Range{-left, right + 1}.shifted(first_position + row).within({0, columns});
  }

  /// The rows that see each column.
  ATTNOPS_HOST_DEVICE Band inverse() const { return {columns, rows, -first_position, right, left}; }
};

}  // namespace attnops::core

#pragma once

#include "attnops/nn/cache.h"
#include "nn/checks.h"
#include "nn/generation/placement.h"

namespace attnops::nn::detail {

/// A row keeps its slot of the buffers for as long as it lives, so only one that forks is copied.
struct RaggedRows {
  struct Row {
    int64_t slot, length;
    int64_t first_row;  // which it descends from
  };

  /// Makes every buffer at least this large, and keeps what the rows hold.
  void reserve(int64_t least_slots, int64_t least_capacity);
  /// Moves what the rows hold to new buffers of exactly this size.
  void reallocate(int64_t new_slots, int64_t new_capacity);

  std::vector<Row> rows;
  int64_t slots = 0, capacity = 0;
  /// For each layer, (slots, 2 * num_kv_heads, capacity, D): the keys' heads, then the values'.
  std::vector<at::Tensor> buffers;
};

/// `rows` as numbers, once each is known to be one of `count`.
Indices checked_rows(const Checks& checks, const at::Tensor& rows, int64_t count);

}  // namespace attnops::nn::detail

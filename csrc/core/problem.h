#pragma once

#include <cstdint>

#include "core/band.h"
#include "core/neighborhood.h"
#include "core/plan.h"
#include "core/view.h"

// What a kernel is given. "The accumulation type" is double for float64 inputs, otherwise float.
namespace attnops::core {

enum class Score : uint8_t { Dot, Cosine, Additive };

/// Dropout numbers batches, heads, queries and keys with 32 bits each.
constexpr int64_t kMaxAxisSize = INT32_MAX;

constexpr double kMinCosineNorm = 1e-12;

/// A validated call. Packed inputs are views with batch stride 0 whose rows are all the tokens.
/// On a grid, the batch axes are the samples and then the grid's three, and each entry has one row.
struct Problem {
  BatchShape batch_shape;
  int64_t batches = 0;
  int64_t heads = 0;                 // Hq
  int64_t queries = 0;               // L, or a bound on the packed lengths
  int64_t keys = 0;                  // S, likewise
  int64_t depth = 0;                 // D
  int64_t value_depth = 0;           // Dv
  int64_t heads_per_key_head = 1;    // Hq / Hk
  int64_t heads_per_value_head = 1;  // Hq / Hv
  /// This many consecutive query heads share both their key head and their value head.
  int64_t group = 1;

  /// Value is absent for attention_weights. Beside a float32 query, the others may have 16 bits.
  View query, key, value;
  View mask;  // rows are queries, columns are keys

  Score score = Score::Dot;
  double scale = 1;
  double softcap = 0;  // 0 for none
  HeadTable score_weight;
  HeadTable relative_bias;
  int64_t relative_radius = 0;
  HeadTable alibi_slopes;

  Window window;
  Lengths query_lengths, key_lengths;
  Lengths query_starts, key_starts;  // cu_seqlens
  int64_t query_tokens = 0;          // the rows of packed inputs
  int64_t key_tokens = 0;

  /// With one, relative_bias has a bin for each displacement, 2 * relative_radius + 1 in all.
  Neighborhood neighborhood;
  View key_mask;

  double dropout_p = 0;
  const int64_t* seed = nullptr;

  /// Of flex_attention, which takes no other option of the score, and hides nothing else.
  Programs programs = {};

  /// The forward pass may take its products in 8 bits.
  bool allows_int8 = false;

  ATTNOPS_HOST_DEVICE DType dtype() const { return query.first.dtype; }
  ATTNOPS_HOST_DEVICE bool packed() const { return static_cast<bool>(query_starts); }
  ATTNOPS_HOST_DEVICE bool on_grid() const { return neighborhood.is_set; }
  ATTNOPS_HOST_DEVICE int64_t groups() const { return heads / group; }
};

/// What the forward pass writes and the backward pass reads.
struct Results {
  /// The output, or for attention_weights the weights. Averaged weights have head stride 0.
  View out;
  /// One column, in the accumulation type. Optional.
  View lse;
  /// Two columns, in the accumulation type: a SoftmaxState per row. The CPU's forward pass can go
  /// without.
  View softmax;
  bool is_weights = false;
  bool average_heads = false;
};

/// Each is optional, except `out`.
struct Gradients {
  View out, lse;  // given
  /// The saved results cover more keys than this problem has, as in a ring.
  bool is_part = false;

  View query;
  /// With a head per group. For a grid on the CPU: zeroed, and in the accumulation type.
  View key, value;
  /// Contiguous, zeroed and in the accumulation type. Kernels add to it, along broadcast axes too.
  View mask;
  int64_t mask_elements = 0;
  /// Zeroed, and indexed as the parameters are. Double because each entry sums up to L x S terms.
  double* score_weight = nullptr;
  int64_t score_weight_elements = 0;
  double* relative_bias = nullptr;
  int64_t relative_bias_elements = 0;
  CapturedGradients captured = {};

  /// Whether any is wanted that sums over many rows, and so over their rounding errors too.
  ATTNOPS_HOST_DEVICE bool has_parameters() const {
    return mask || score_weight != nullptr || relative_bias != nullptr || captured;
  }
};

}  // namespace attnops::core

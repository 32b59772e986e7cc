#pragma once

#include "attnops/nn/multihead_attention.h"
#include "attnops/nn/position_embedding.h"
#include "nn/generation/ragged_cache.h"

namespace attnops::nn::detail {

/// One pass of a model over the M new tokens of a cache's rows. They lie end to end, so that no
/// layer works on padding. The cache does not change until commit().
class RaggedStep {
 public:
  /// padded is (N, T), with `lengths` or none, and indexes the embedding `table`.
  RaggedStep(const Checks& checks, RaggedCache& cache, size_t layers, const at::Tensor& padded,
             const at::Tensor& lengths, const at::Tensor& table);

  /// Causal self-attention, (M, E) -> (M, E).
  at::Tensor attend_to_past(MultiheadAttentionImpl& attention, size_t layer, const at::Tensor& x);
  /// Each row attends to the sample of the memory whose number its first ancestor had.
  Attended attend_to_memory(MultiheadAttentionImpl& attention, const ProjectedMemory& memory,
                            const at::Tensor& x, bool with_weights);

  /// (M, ...) -> (N, ...).
  at::Tensor last_of_each_row(const at::Tensor& x) const;
  void commit();

  at::Tensor tokens, positions;  // (M)
  int64_t longest = 0;           // row, with its new tokens

 private:
  /// heads (M, H, D), in place.
  void rotate(const at::Tensor& heads, double base);
  /// heads (M, 2 * num_kv_heads, D). Gives that layer's buffer.
  const at::Tensor& store(size_t layer, const at::Tensor& heads);

  const Checks& checks_;
  RaggedRows& cache_;
  Indices added_;                                       // for each row
  Indices token_slots_, token_places_, token_sources_;  // for each token
  at::Tensor key_lengths_;                              // for each slot
  at::Tensor last_tokens_;                              // undefined if each row has one
  std::unique_ptr<Placement> by_slot_, by_source_;
  double rotary_base_ = 0;
  at::Tensor cosines_, signed_sines_;  // (M, 1, 1 or 2, D / 2)
};

/// x is (M, E).
at::Tensor add_positions(const PositionEmbeddingImpl& module, const at::Tensor& x,
                         const RaggedStep& step);

}  // namespace attnops::nn::detail

#pragma once

#include "attnops/nn/multihead_attention.h"
#include "nn/generation/ragged_step.h"

namespace attnops::nn::detail {

/// Attention from the M new positions of a step, (M, E) -> (M, E).
struct CachedAttention {
  /// Causal self-attention, over that layer of the cache.
  static at::Tensor to_past(MultiheadAttentionImpl& module, RaggedStep& step, size_t layer,
                            const at::Tensor& x);
  /// Each attends to the sample of the memory in whose line of `grid` it lies.
  static Attended to_memory(MultiheadAttentionImpl& module, const ProjectedMemory& memory,
                            const Placement& grid, const at::Tensor& x, bool with_weights);
};

}  // namespace attnops::nn::detail

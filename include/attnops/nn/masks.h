#pragma once

#include <ATen/core/Tensor.h>
#include <torch/arg.h>

#include <cstdint>
#include <optional>

#include "attnops/flex.h"

// What a forward call may attend to. One convention holds throughout: a bool mask is true at what
// is real and visible, an undefined tensor hides nothing, and all that are given apply together.
// Lengths are (B), int32 or int64, and count the real positions that come before the padding.
// The outputs at padded positions mean nothing. Padded tokens may have any value, and padded
// features any finite one. In modules that take features, what a mask hides still counts towards
// distances.
namespace attnops::nn {

/// For MultiheadAttention.
struct AttentionMasks {
  TORCH_ARG(at::Tensor, query_lengths);
  TORCH_ARG(at::Tensor, key_lengths);
  /// (B, S), bool: for padding that is not at the end.
  TORCH_ARG(at::Tensor, key_mask);
  /// (L, S) or (B or 1, H or 1, L, S). Bool, or floating point and added to the scores.
  TORCH_ARG(at::Tensor, attn_mask);
  /// Query i sees only the keys up to i.
  TORCH_ARG(bool, is_causal) = false;
  /// These two are as in FlexOptions. score_mod comes before the module's own biases and masks.
  TORCH_ARG(flex::ScoreMod, score_mod);
  TORCH_ARG(std::optional<BlockMask>, block_mask);
};

/// For the layers, the stacks and the models, so that one object serves a whole model.
struct SequenceMasks {
  /// Of the encoder's input, and so of the memory that the decoder attends to.
  TORCH_ARG(at::Tensor, source_lengths);
  /// (B, S), bool: for padding that is not at the end.
  TORCH_ARG(at::Tensor, source_mask);
  /// These two are AttentionMasks' attn_mask and is_causal, for an encoder's self-attention alone.
  TORCH_ARG(at::Tensor, source_attn_mask);
  TORCH_ARG(bool, source_is_causal) = false;
  /// Of the decoder's input. Encoders read neither this nor target_mask.
  TORCH_ARG(at::Tensor, target_lengths);
  /// (B, T), bool.
  TORCH_ARG(at::Tensor, target_mask);
};

/// Where the B sequences of a packed (tokens, E) tensor lie.
struct Packing {
  /// (B + 1), int32 or int64: 0, then the running total of the lengths.
  at::Tensor cumulative_lengths;
  /// No sequence is longer.
  int64_t max_length = 0;
};

}  // namespace attnops::nn

#pragma once

#include <ATen/core/Tensor.h>
#include <torch/arg.h>

// What a forward call may attend to. Lengths are (B), int32 or int64, on the input's device; an
// undefined tensor means that every position is real. Padding follows a sample's real positions
// and never affects them. The outputs at padded positions mean nothing.
namespace attnops::nn {

/// For MultiheadAttention.
struct AttentionMasks {
  /// How many queries of each sample are real.
  TORCH_ARG(at::Tensor, query_lengths);
  /// How many keys of each sample are real.
  TORCH_ARG(at::Tensor, key_lengths);
  /// Query i sees only the keys up to i.
  TORCH_ARG(bool, is_causal) = false;
};

/// For the layers, the stacks and EncoderDecoder, so that one object serves a whole model.
struct SequenceMasks {
  /// The lengths of the encoder's input, and so of the memory that the decoder attends to.
  TORCH_ARG(at::Tensor, source_lengths);
  /// The lengths of the decoder's input. Encoders do not read it.
  TORCH_ARG(at::Tensor, target_lengths);
};

}  // namespace attnops::nn

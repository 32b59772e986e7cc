#pragma once

#include <torch/arg.h>

#include <cstdint>

namespace attnops::nn {

/// For EncoderLayer and DecoderLayer. The defaults are those of Python's torch.nn.Transformer.
struct LayerOptions {
  LayerOptions(int64_t embed_dim, int64_t num_heads)
      : embed_dim_(embed_dim), num_heads_(num_heads) {}

  /// E, the width of the input and of the output.
  TORCH_ARG(int64_t, embed_dim);
  /// Must divide embed_dim.
  TORCH_ARG(int64_t, num_heads);
  /// The width of the feed-forward block's hidden layer.
  TORCH_ARG(int64_t, dim_feedforward) = 2048;
  /// In training, applies to the attention weights, the hidden layer and each block's output.
  TORCH_ARG(double, dropout) = 0.1;
  /// Normalises each block's input (pre-norm), not the sum of its input and output (post-norm).
  TORCH_ARG(bool, norm_first) = false;
};

/// For Encoder and Decoder.
struct StackOptions {
  StackOptions(const LayerOptions& layer, int64_t num_layers)
      : layer_(layer), num_layers_(num_layers) {}

  /// Every layer has these options, and weights of its own.
  TORCH_ARG(LayerOptions, layer);
  TORCH_ARG(int64_t, num_layers);
};

}  // namespace attnops::nn

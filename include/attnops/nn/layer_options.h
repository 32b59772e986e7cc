#pragma once

#include <torch/arg.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "attnops/nn/positions.h"

namespace attnops::nn {

enum class Normalization : uint8_t { kLayerNorm, kRmsNorm };

/// kGeluTanh is GELU's approximation by tanh.
enum class Activation : uint8_t { kRelu, kGelu, kGeluTanh, kSilu };

/// For EncoderLayer and DecoderLayer. The defaults are those of Python's torch.nn.Transformer.
struct LayerOptions {
  LayerOptions(int64_t embed_dim, int64_t num_heads)
      : embed_dim_(embed_dim), num_heads_(num_heads) {}

  /// E, the width of the input and of the output.
  TORCH_ARG(int64_t, embed_dim);
  /// Must divide embed_dim, unless head_dim is given.
  TORCH_ARG(int64_t, num_heads);
  /// F, the width of the feed-forward block's hidden layer.
  TORCH_ARG(int64_t, dim_feedforward) = 2048;
  /// In training, applies to the attention weights, the hidden layer and each block's output.
  TORCH_ARG(double, dropout) = 0.1;
  /// In its place, for the first two of those.
  TORCH_ARG(std::optional<double>, attention_dropout);
  TORCH_ARG(std::optional<double>, activation_dropout);
  /// Normalises each block's input (pre-norm), not the sum of its input and output (post-norm).
  TORCH_ARG(bool, norm_first) = false;
  TORCH_ARG(Normalization, norm) = Normalization::kLayerNorm;
  TORCH_ARG(double, norm_eps) = 1e-5;
  TORCH_ARG(Activation, activation) = Activation::kRelu;
  /// linear1 gives 2F features: the activation of the first F multiplies the others.
  TORCH_ARG(bool, gated) = false;
  /// Whether the linear maps and LayerNorm add a bias.
  TORCH_ARG(bool, bias) = true;

  /// As in MultiheadAttentionOptions, for self- and cross-attention.
  TORCH_ARG(std::optional<int64_t>, num_kv_heads);
  TORCH_ARG(std::optional<int64_t>, head_dim);
  TORCH_ARG(std::string, score) = "dot";
  TORCH_ARG(std::optional<double>, scale);

  /// As in MultiheadAttentionOptions, for self-attention alone.
  TORCH_ARG(std::optional<int64_t>, window_left);
  TORCH_ARG(std::optional<int64_t>, window_right);
  TORCH_ARG(RelativePositionOptions, positions);
  TORCH_ARG(std::optional<double>, qk_norm_eps);

 public:
  bool operator==(const LayerOptions&) const = default;
};

/// For Encoder and Decoder.
struct StackOptions {
  StackOptions(LayerOptions layer, int64_t num_layers)
      : layer_(std::move(layer)), num_layers_(num_layers) {}

  /// Every layer has these options, and weights of its own.
  TORCH_ARG(LayerOptions, layer);
  TORCH_ARG(int64_t, num_layers);
  /// Whether a norm follows the last layer.
  TORCH_ARG(bool, final_norm) = true;
  /// Saves memory in training: the backward pass runs each layer again, with the same dropout, so
  /// that only the layers' inputs are kept until then. It may be changed at any time.
  TORCH_ARG(bool, recompute) = false;

 public:
  bool operator==(const StackOptions&) const = default;
};

}  // namespace attnops::nn

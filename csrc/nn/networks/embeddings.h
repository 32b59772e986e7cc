#pragma once

#include <torch/nn/init.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include <cmath>

#include "attnops/nn/layer_options.h"
#include "attnops/nn/position_embedding.h"

// The two ends of a Transformer on tokens.
namespace attnops::nn::detail {

inline double root_of_width(const LayerOptions& layer) {
  return std::sqrt(static_cast<double>(layer.embed_dim()));
}

/// Embeddings that will be scaled are stored small, at the size of the other weights, so that one
/// learning rate suits all.
inline torch::nn::Embedding make_embedding(int64_t vocab_size, const LayerOptions& layer,
                                           bool is_small) {
  torch::nn::Embedding embedding(vocab_size, layer.embed_dim());
  if (is_small) {
    torch::nn::init::normal_(embedding->weight, 0.0, 1.0 / root_of_width(layer));
  }
  return embedding;
}

inline PositionEmbedding make_positions(std::optional<AbsolutePositions> chosen,
                                        const LayerOptions& layer, int64_t max_length) {
  const bool has_relative = layer.positions().kind() != RelativePositions::kNone;
  const AbsolutePositions kind =
      chosen.value_or(has_relative ? AbsolutePositions::kNone : AbsolutePositions::kSinusoidal);
  return PositionEmbedding(
      PositionEmbeddingOptions(kind, layer.embed_dim()).max_length(max_length));
}

inline std::optional<int64_t> learned_length(const PositionEmbedding& positions) {
  return positions->weight.defined() ? std::optional(positions->weight.size(0)) : std::nullopt;
}

inline torch::nn::Linear make_output(int64_t vocab_size, const LayerOptions& layer) {
  return torch::nn::Linear(
      torch::nn::LinearOptions(layer.embed_dim(), vocab_size).bias(layer.bias()));
}

}  // namespace attnops::nn::detail

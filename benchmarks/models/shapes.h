#pragma once

#include "attnops/nn/encoder_decoder.h"
#include "attnops/nn/language_model.h"

// The options of well-known models, to time them with random weights.
namespace attnops::bench {

inline nn::EncoderDecoderOptions t5_small_shape() {
  const auto layer = nn::LayerOptions(512, 8)
                         .norm_first(true)
                         .norm(nn::Normalization::kRmsNorm)
                         .bias(false)
                         .scale(1.0)
                         .positions(nn::RelativePositions::kBuckets);
  return nn::EncoderDecoderOptions(32128, 32128, layer)
      .share_embeddings(true)
      .tie_output(true)
      .scale_embeddings(false);
}

/// SmolLM2-135M.
inline nn::LanguageModelOptions smollm2_shape() {
  const auto layer = nn::LayerOptions(576, 9)
                         .num_kv_heads(3)
                         .dim_feedforward(1536)
                         .norm_first(true)
                         .norm(nn::Normalization::kRmsNorm)
                         .activation(nn::Activation::kSilu)
                         .gated(true)
                         .bias(false)
                         .positions(nn::RelativePositions::kRotary);
  return nn::LanguageModelOptions(49152, layer)
      .num_layers(30)
      .tie_output(true)
      .scale_embeddings(false);
}

}  // namespace attnops::bench

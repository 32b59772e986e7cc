#pragma once

#include <array>
#include <string>

#include "attnops/nn/layer_options.h"

namespace attnops::nn::detail {

inline std::string name_of(AbsolutePositions kind) {
  return std::array{"none", "sinusoidal", "learned"}.at(static_cast<size_t>(kind));
}

inline std::string name_of(RelativePositions kind) {
  return std::array{"none", "rotary", "clipped", "buckets", "alibi"}.at(static_cast<size_t>(kind));
}

inline std::string name_of(Normalization kind) {
  return kind == Normalization::kRmsNorm ? "rms_norm" : "layer_norm";
}

inline std::string name_of(Activation activation) {
  return std::array{"relu", "gelu", "gelu_tanh", "silu"}.at(static_cast<size_t>(activation));
}

}  // namespace attnops::nn::detail

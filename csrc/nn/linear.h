#pragma once

#include <torch/nn/modules/linear.h>

namespace attnops::nn::detail {

/// at::linear, by oneDNN where that is faster: for few rows in float32 inference on the CPU.
at::Tensor linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias = {});

inline at::Tensor linear(const at::Tensor& input, const torch::nn::Linear& layer) {
  return linear(input, layer->weight, layer->bias);
}

}  // namespace attnops::nn::detail

#pragma once

#include <torch/nn/modules/linear.h>

#include "attnops/nn/packed_weights.h"
#include "cpu/linear_problem.h"

namespace attnops::nn::detail {

/// Whether our own kernels may stand in for operators on `input`: it is float32 on the CPU, and
/// neither autograd, autocast, a tracer nor any other mode has a part in the call.
bool is_plain_inference(const at::Tensor& input);
/// Whether a parameter suits those kernels. An undefined one does.
bool is_plain_parameter(const at::Tensor& parameter);

/// at::linear, by oneDNN where that is faster: for few rows in float32 inference on the CPU.
at::Tensor linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias = {});

inline at::Tensor linear(const at::Tensor& input, const torch::nn::Linear& layer) {
  return linear(input, layer->weight, layer->bias);
}

/// activation(linear(input)) by the owner's packed weights, or undefined where they do not apply.
/// If `is_gated`, the first half of the outputs is activated, and multiplies the second.
at::Tensor packed_linear(const HoldsPackedWeights& owner, const at::Tensor& input,
                         const at::Tensor& weight, const at::Tensor& bias,
                         cpu::Activation activation = cpu::Activation::None, bool is_gated = false);

inline at::Tensor linear(const HoldsPackedWeights& owner, const at::Tensor& input,
                         const at::Tensor& weight, const at::Tensor& bias = {}) {
  const at::Tensor result = packed_linear(owner, input, weight, bias);
  return result.defined() ? result : linear(input, weight, bias);
}

inline at::Tensor linear(const HoldsPackedWeights& owner, const at::Tensor& input,
                         const torch::nn::Linear& layer) {
  return linear(owner, input, layer->weight, layer->bias);
}

}  // namespace attnops::nn::detail

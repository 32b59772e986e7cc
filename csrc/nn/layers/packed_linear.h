#pragma once

#include <torch/nn/modules/linear.h>

#include "attnops/layers.h"
#include "nn/weights/packed_weights.h"
#include "ops/layers/plain_floats.h"

// How a module applies what pack_weights gave it.
namespace attnops::nn::detail {

inline at::Tensor linear(const at::Tensor& input, const torch::nn::Linear& layer) {
  return attnops::linear(input, layer->weight, layer->bias);
}

/// Undefined if the owner has none, or while gradients are on.
inline at::Tensor packed_copy_of(const HoldsPackedWeights& owner, const at::Tensor& weight) {
  return owner.packed_weights && !at::GradMode::is_enabled() ? owner.packed_weights->find(weight)
                                                             : at::Tensor();
}

inline at::Tensor linear(const HoldsPackedWeights& owner, const at::Tensor& input,
                         const at::Tensor& weight, const at::Tensor& bias = {},
                         FusedLinearOptions options = {}) {
  return attnops::linear(input, weight, bias, options.packed(packed_copy_of(owner, weight)));
}

inline at::Tensor linear(const HoldsPackedWeights& owner, const at::Tensor& input,
                         const torch::nn::Linear& layer, const FusedLinearOptions& options = {}) {
  return linear(owner, input, layer->weight, layer->bias, options);
}

/// Whether attention takes these heads in bfloat16: the owner was packed at a narrow precision, and
/// would use its packed weights on them.
inline bool narrows(const HoldsPackedWeights& owner, const at::Tensor& heads) {
  return owner.packed_weights && owner.packed_weights->precision != "float32" &&
         !at::GradMode::is_enabled() && ops::layers::are_plain_floats(heads);
}

inline at::Tensor narrowed(const HoldsPackedWeights& owner, const at::Tensor& heads) {
  return narrows(owner, heads) ? heads.to(at::kBFloat16) : heads;
}

/// Attention's result for such heads, in the dtype of `queries` as they were before.
inline at::Tensor widened(const HoldsPackedWeights& owner, const at::Tensor& result,
                          const at::Tensor& queries) {
  return narrows(owner, queries) ? result.to(at::kFloat) : result;
}

}  // namespace attnops::nn::detail

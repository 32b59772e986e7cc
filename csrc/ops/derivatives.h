#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

// What a family of operators needs for the derivatives that its kernels lack. The family supplies a
// formula: the same function in plain operators. Everything here works under torch.func too.
namespace attnops::ops {

using Tensors = std::vector<at::Tensor>;
using Formula = std::function<Tensors(const Tensors&)>;

/// Whether a backward pass must take the formula: in forward mode, or under the older vmap of
/// `is_grads_batched`, for which the backward operators have no rule.
bool needs_formula(const Tensors& inputs, const Tensors& result_gradients);

/// Whether a vmap, at any depth, gives the tensor a value for each sample.
bool varies_by_sample(const at::Tensor& tensor);

/// The gradients of formula(inputs) for the wanted inputs. An undefined result_gradient counts as
/// zero. They can be differentiated again, and the formula may itself call this.
/// Call it from a backward pass, and not from an operator's kernel.
Tensors pull_back(const Formula& formula, const Tensors& inputs, const std::vector<bool>& wanted,
                  const Tensors& result_gradients);

}  // namespace attnops::ops

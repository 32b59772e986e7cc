#pragma once

#include <cmath>
#include <functional>

#include "ops/common/family.h"

// A formula is an operator written in plain ATen operators, which store every score. It serves
// second derivatives, forward mode, and exports to formats that lack our operators. All of this
// works under torch.func too.
namespace attnops::ops {

using Formula = std::function<Tensors(const Tensors&)>;

/// Whether a backward pass must take the formula: in forward mode, or under the older vmap of
/// `is_grads_batched`, for which the backward operators have no rule.
bool needs_formula(const Tensors& inputs, const Tensors& result_gradients);

/// The gradients of formula(inputs) for the wanted inputs. An undefined result_gradient counts as
/// zero. They can be differentiated again, and the formula may itself call this.
/// Call it from a backward pass, and not from an operator's kernel.
Tensors pull_back(const Formula& formula, const Tensors& inputs, const Wanted& wanted,
                  const Tensors& result_gradients);

/// {weights, lse} along the last axis, with derivatives of every order free of NaN where all the
/// logits are -inf.
Tensors safe_softmax(const at::Tensor& logits);

/// Along the last axis, as the cosine score has them.
at::Tensor unit_vectors(const at::Tensor& x);

/// A formula could not tell how a vmap's samples shared their call, on which their masks depend.
void refuse_varying_seed(std::string_view op, const at::Tensor& seed);

/// A call's scale, or the default for its score.
double scale_of(const auto& call, int64_t depth) {
  // With no depth every score is 0, whatever the scale.
  const double root = std::sqrt(static_cast<double>(std::max<int64_t>(depth, 1)));
  return call.scale.value_or(call.score == "dot" ? 1 / root : call.score == "cosine" ? root : 1);
}

}  // namespace attnops::ops

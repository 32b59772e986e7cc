#pragma once

#include <functional>
#include <vector>

#include "ops/call.h"

// The operators in plain ATen operators, with quadratic memory. They serve only a backward pass
// with create_graph, whose results have to be differentiable again.
namespace attnops::ops {

using Tensors = std::vector<at::Tensor>;

/// {out, lse} of a validated call.
Tensors attention_formula(const Call& call);

/// {out, lse} of the outputs followed by the lses.
Tensors merge_formula(const Tensors& parts);

/// The gradients of formula(inputs) for the wanted inputs, with their graph. An undefined
/// result_gradient counts as zero.
Tensors differentiate(const Tensors& inputs, const std::vector<bool>& wanted,
                      const Tensors& result_gradients,
                      const std::function<Tensors(const Tensors&)>& formula);

}  // namespace attnops::ops

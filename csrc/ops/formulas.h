#pragma once

#include "ops/call.h"
#include "ops/derivatives.h"

// The operators in plain ATen operators, with quadratic memory. They serve second derivatives,
// forward mode, and exports to formats that lack our operators.
namespace attnops::ops {

/// {out, lse} of a validated call, with the kernels' dropout mask.
Tensors attention_formula(const Call& call);

/// {out, lse} of the outputs followed by the lses.
Tensors merge_formula(const Tensors& parts);

/// Along the last axis, as the cosine score has them.
at::Tensor unit_vectors(const at::Tensor& x);

/// A formula could not tell how a vmap's samples shared their call, on which their masks depend.
void refuse_varying_seed(std::string_view op, const at::Tensor& seed);

}  // namespace attnops::ops

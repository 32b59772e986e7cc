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

}  // namespace attnops::ops

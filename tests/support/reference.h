#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "support/call.h"
#include "support/evaluate.h"

namespace attnops::test {

/// The formula of docs/operators.md in plain ATen operators, in the dtype of the call's query.
/// All that it takes from the library is the dropout mask.
Outputs run_reference(const Call& call);

/// Where the library keeps weights after at::manual_seed(seed): bool, of `sizes` (B, H, L, S).
at::Tensor recover_dropout_mask(at::IntArrayRef sizes, double dropout_p, uint64_t seed);

}  // namespace attnops::test

#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "support/call.h"
#include "support/evaluate.h"

namespace attnops::test {

/// The formula of docs/reference/operators.md in plain ATen operators, in the query's dtype.
/// All that it takes from the library is the dropout mask.
Outputs run_reference(const Call& call);

/// The same sums with nothing left to cancel them: each weight gets a random sign from `draw`, and
/// the divisors of softmax and cosine pass no gradient. Its results have the size of the terms that
/// the true ones are summed from.
Outputs run_without_cancellation(const Call& call, uint64_t draw);

/// Where the library keeps weights after at::manual_seed(seed): bool, of `sizes` (B, H, L, S).
at::Tensor recover_dropout_mask(at::IntArrayRef sizes, double dropout_p, uint64_t seed);

}  // namespace attnops::test

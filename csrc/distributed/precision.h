#pragma once

#include "distributed/passes.h"

// A 16-bit output's rounding can spoil gradients, as core/baseline.h explains. The kernels take it
// out again only where they have all of a row's keys. So a ring runs such calls in float32.
namespace attnops::distributed {

/// Widens a call that learns a parameter, whose gradient adds up that rounding.
void widen_for_parameters(sequence::Call& call);

/// ring_backward. If the rounding could have spoilt the queries' gradients on any rank, all ranks
/// run both passes again in float32.
ops::Tensors accurate_ring_backward(const Ring& ring, const sequence::Backward& whole);

}  // namespace attnops::distributed

#pragma once

#include <vector>

#include "operators/cases/cases.h"

namespace attnops::bench {

/// Ordinary calls that PyTorch's fused attention takes too, each with its own dtype, mode and
/// layout. Sizes run from 1 upward, evenly in their logarithms. A seed draws the same calls on any
/// system, and a smaller count gives the first of them.
std::vector<Case> draw_sweep(int count, uint64_t seed);

}  // namespace attnops::bench

#pragma once

#include <vector>

#include "operators/ways/way.h"

namespace attnops::bench {

/// The sensible ways to compute the problem with stock LibTorch, less those that would need more
/// than `budget_bytes`. All compute in the inputs' dtype.
std::vector<Way> native_ways(const Problem& problem, const Inputs& inputs, double budget_bytes);

/// The formula in plain operators, which can express every problem.
Way plain_way(const Problem& problem, const Inputs& inputs);

/// A bound on the memory that plain_way needs, in any dtype up to `element_size` bytes.
double plain_way_bytes(const Problem& problem, int64_t element_size);

}  // namespace attnops::bench

#pragma once

#include "operators/cases/problem.h"

namespace attnops::bench {

/// When the last thread ends, as a multiple of the threads' mean work. It plays the kernels' own
/// schedule for PyTorch's thread count, by that schedule's estimates of cost, which take no account
/// of what a dense mask hides. Throws std::invalid_argument for any operator but attention.
double busiest_over_mean(const Problem& problem, bool backward);

}  // namespace attnops::bench

#pragma once

#include "cuda/arguments.h"

namespace attnops::cuda {

/// Runs the query-gradient kernel on every tile of queries, in as few waves (see Wave) as the
/// memory for copies allows, and sums the copies into the gradients of the biases.
void run_in_waves(Device& device, const TiledKernel& kernel, Arguments arguments);

}  // namespace attnops::cuda

#pragma once

#include "cuda/arguments.h"

namespace attnops::cuda {

void run_forward(Device& device, const KernelSet& kernels, const core::Problem& problem,
                 const core::Results& results);

/// Two passes, one that owns queries and one that owns keys. They compute the logits twice, and in
/// return need no atomics, so gradients repeat bit for bit.
void run_backward(Device& device, const KernelSet& kernels, const core::Problem& problem,
                  const core::Results& results, const core::Gradients& gradients);

}  // namespace attnops::cuda

#pragma once

#include "cuda/device.h"

// The calls of CUDA's runtime. They stand apart from the kernels, since nvcc reads each header
// three times, and those of strings and exceptions would cost a second in every file.
namespace attnops::cuda {

/// `parameters` points at each of the kernel's arguments.
void launch_kernel(const Device& device, const void* kernel, int64_t blocks, int threads,
                   int shared_bytes, void** parameters);

/// The architecture that the current device's code for a kernel was compiled for.
int capability_of_kernel(const void* kernel);

void zero_async(const Device& device, void* memory, int64_t bytes);

}  // namespace attnops::cuda

#include "cuda/launch.h"

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace attnops::cuda {
namespace {

void check_status(cudaError_t status, const char* action) {
  if (status != cudaSuccess) {
    cudaGetLastError();  // or the next launch anywhere would report it again
    throw std::runtime_error(std::string("attnops: CUDA could not ") + action + ": " +
                             cudaGetErrorString(status));
  }
}

}  // namespace

void launch_kernel(const Device& device, const void* kernel, int64_t blocks, int threads,
                   int shared_bytes, void** parameters) {
  if (shared_bytes > 48 << 10) {
    // Always the same value, since calls on other threads share the attribute.
    check_status(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      device.limits.shared_bytes),
                 "reserve shared memory");
  }
  check_status(cudaLaunchKernel(kernel, dim3(static_cast<uint32_t>(blocks)), dim3(threads),
                                parameters, shared_bytes, static_cast<cudaStream_t>(device.stream)),
               "launch a kernel");
}

int capability_of_kernel(const void* kernel) {
  cudaFuncAttributes attributes{};
  check_status(cudaFuncGetAttributes(&attributes, kernel),
               "find kernels for this GPU; build_info() lists the architectures that were built");
  return attributes.ptxVersion;
}

void zero_async(const Device& device, void* memory, int64_t bytes) {
  check_status(cudaMemsetAsync(memory, 0, bytes, static_cast<cudaStream_t>(device.stream)),
               "clear memory");
}

}  // namespace attnops::cuda

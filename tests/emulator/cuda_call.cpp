// Sends CPU tensors to the emulated CUDA kernels.
#include "ops/common/cuda/call.h"

#include "emulator/emulator.h"

namespace attnops::ops {

std::unique_ptr<CudaCall> start_cuda_call(const at::Tensor& tensor) {
  if (!tensor.is_cpu() || !emulator::settings.is_on) {
    return nullptr;
  }
  auto call = std::make_unique<CudaCall>(cuda::kKernels, tensor.device());
  call->limits = emulator::settings.limits;
  return call;
}

std::string cuda_architectures() {
  return "emulated";
}

}  // namespace attnops::ops

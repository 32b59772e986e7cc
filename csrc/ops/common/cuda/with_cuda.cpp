#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <array>
#include <mutex>

#include "ops/common/cuda/call.h"

namespace attnops::ops {
namespace {

/// Of the current device, whose index this is.
const cuda::Limits& limits_of(c10::DeviceIndex index) {
  static std::array<cuda::Limits, C10_COMPILE_TIME_MAX_GPUS> limits;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (limits.at(index).capability == 0) {
    const auto attribute = [&](cudaDeviceAttr name) {
      int value = 0;
      C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, name, index));
      return value;
    };
    limits.at(index) = {cuda::compiled_capability(), attribute(cudaDevAttrMultiProcessorCount),
                        attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
                        attribute(cudaDevAttrMaxGridDimX)};
  }
  return limits.at(index);
}

class GuardedCall final : public CudaCall {
 public:
  explicit GuardedCall(at::Device device) : CudaCall(cuda::kKernels, device), guard_(device) {
    limits = limits_of(device.index());
    stream = c10::cuda::getCurrentCUDAStream(device.index()).stream();
  }

 private:
  c10::cuda::CUDAGuard guard_;
};

}  // namespace

std::unique_ptr<CudaCall> start_cuda_call(const at::Tensor& tensor) {
  return tensor.is_cuda() ? std::make_unique<GuardedCall>(tensor.device()) : nullptr;
}

std::string cuda_architectures() {
  return ATTNOPS_CUDA_ARCHITECTURES;
}

}  // namespace attnops::ops

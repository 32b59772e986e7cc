#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <memory>
#include <string>
#include <vector>

#include "cuda/device.h"

// The way to the CUDA kernels. A program links one implementation: with_cuda.cpp, without_cuda.cpp
// or the emulator's.
namespace attnops::ops {

/// A tensor's device and its current stream, with scratch memory from PyTorch's allocator.
class CudaCall : public cuda::Device {
 public:
  CudaCall(const cuda::Kernels& linked, at::Device device) : kernels(linked), device_(device) {}

  std::byte* allocate(int64_t bytes) override {
    scratch_.push_back(at::empty({bytes}, at::TensorOptions(device_).dtype(at::kByte)));
    return static_cast<std::byte*>(scratch_.back().mutable_data_ptr());
  }

  const cuda::Kernels& kernels;

 private:
  at::Device device_;
  std::vector<at::Tensor> scratch_;
};

/// Makes the tensor's device the current one while the result lives. Null where the CUDA kernels
/// do not serve that device.
std::unique_ptr<CudaCall> start_cuda_call(const at::Tensor& tensor);

/// Those that were compiled, or "none, because" and the reason.
std::string cuda_architectures();

}  // namespace attnops::ops

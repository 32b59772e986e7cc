#include "ops/common/cuda/call.h"

namespace attnops::ops {

std::unique_ptr<CudaCall> start_cuda_call(const at::Tensor&) {
  return nullptr;
}

std::string cuda_architectures() {
  return "none, because " ATTNOPS_CUDA_FAULT;
}

}  // namespace attnops::ops

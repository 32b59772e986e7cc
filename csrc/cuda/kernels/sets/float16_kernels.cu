#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

KernelSet float16_kernels(int64_t head_size) {
  return tensor_core_kernels<core::DType::Float16>(head_size);
}

}  // namespace attnops::cuda

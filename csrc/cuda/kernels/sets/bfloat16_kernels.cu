#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

KernelSet bfloat16_kernels(int64_t head_size) {
  return tensor_core_kernels<core::DType::BFloat16>(head_size);
}

}  // namespace attnops::cuda

#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

KernelSet tensor_core_grid_kernels(core::DType dtype) {
  return dtype == core::DType::BFloat16 ? tensor_core_grid_set<core::DType::BFloat16>()
                                        : tensor_core_grid_set<core::DType::Float16>();
}

}  // namespace attnops::cuda

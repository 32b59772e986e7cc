#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

KernelSet tensor_core_kernels_64() {
  using Shape = TensorCoreShape;
  return tensor_core_set<64, Shape{4, 2, 32, 64, 64}, Shape{4, 2, 32, 64, 32},
                         Shape{4, 1, 64, 64, 64}>();
}

}  // namespace attnops::cuda

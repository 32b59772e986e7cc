#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

KernelSet tensor_core_kernels_128() {
  using Shape = TensorCoreShape;
  return tensor_core_set<128, Shape{4, 2, 32, 128, 32}, Shape{4, 1, 64, 128, 64},
                         Shape{4, 1, 32, 128, 32}>();
}

}  // namespace attnops::cuda

#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

KernelSet tensor_core_kernels_256() {
  using Shape = TensorCoreShape;
  return tensor_core_set<256, Shape{4, 1, 32, 256}, Shape{2, 1, 32, 256}, Shape{2, 1, 16, 128}>();
}

}  // namespace attnops::cuda

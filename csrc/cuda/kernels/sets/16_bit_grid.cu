#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

/// Small boxes, since larger ones would hold more hidden pairs.
KernelSet tensor_core_grid_kernels() {
  constexpr int kSize = kMaxTensorCoreGridHeadSize;
  constexpr TensorCoreShape kShape{4, 1, 32, kSize};
  return grid_set<TensorCoreEngine<kSize, kShape, 1, 2>, TensorCoreEngine<kSize, kShape, 2, 2>,
                  TensorCoreEngine<kSize, kShape, 2, 4>>(/*is_precise=*/false);
}

}  // namespace attnops::cuda

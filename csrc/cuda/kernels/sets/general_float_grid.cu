#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

KernelSet general_float_grid_kernels() {
  return general_grid_set<float>();
}

}  // namespace attnops::cuda

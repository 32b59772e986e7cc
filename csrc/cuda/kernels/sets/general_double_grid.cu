#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

KernelSet general_double_grid_kernels() {
  return general_grid_set<double>();
}

}  // namespace attnops::cuda

#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

KernelSet general_double_kernels() {
  return general_set<double>();
}

}  // namespace attnops::cuda

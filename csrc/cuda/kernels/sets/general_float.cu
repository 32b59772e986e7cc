#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

KernelSet general_float_kernels() {
  return general_set<float>();
}

}  // namespace attnops::cuda

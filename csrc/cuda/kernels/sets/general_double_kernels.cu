#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

KernelSet general_double_kernels(core::Score score) {
  return general_kernels<double>(score);
}

}  // namespace attnops::cuda

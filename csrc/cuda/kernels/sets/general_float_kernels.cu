#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

KernelSet general_float_kernels(core::Score score) {
  return general_kernels<float>(score);
}

}  // namespace attnops::cuda

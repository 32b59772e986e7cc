#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

KernelSet tf32_kernels(int64_t head_size) {
  return head_size <= 64 ? tf32_set<64>() : tf32_set<128>();
}

}  // namespace attnops::cuda

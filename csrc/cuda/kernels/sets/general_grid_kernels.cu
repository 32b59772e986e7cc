#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

KernelSet general_grid_kernels(core::DType dtype, core::Score score) {
  const bool is_additive = score == core::Score::Additive;
  if (dtype == core::DType::Float64) {
    return is_additive ? general_grid_set<double, true>() : general_grid_set<double, false>();
  }
  return is_additive ? general_grid_set<float, true>() : general_grid_set<float, false>();
}

}  // namespace attnops::cuda

#include "cuda/kernels/kernel_sets.h"

namespace attnops::cuda {

template <class T, int Slice>
struct ProgramEngine : GeneralEngine<T, Slice> {
  static constexpr bool kPrograms = true;
  static constexpr bool kServesWeights = false;
};

/// Each slice runs the programs again, and one of 128 columns holds the usual heads.
template <class T>
KernelSet program_set() {
  using Engine = ProgramEngine<T, sizeof(T) == 4 ? 128 : 64>;
  return {tiled<ForwardKernel, Engine>(),
          tiled<ForwardKernel, Engine>(),
          tiled<QueryGradientKernel, Engine>(),
          tiled<KeyGradientKernel, Engine>(),
          tiled<BaselineKernel, Engine>(),
          {},
          /*is_precise=*/true};
}

KernelSet program_kernels(core::DType dtype) {
  return dtype == core::DType::Float64 ? program_set<double>() : program_set<float>();
}

}  // namespace attnops::cuda

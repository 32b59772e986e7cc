// Chooses the accumulation type, the products and the tile sizes for a call.
#include <cstdlib>
#include "cpu/kernels/passes.h"
#include "cpu/paths.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

using core::Problem;
int64_t knob(const char* n, int64_t d) { const char* e = getenv(n); return e ? atoi(e) : d; }

/// Up to here, packing the keys costs more than it saves.
#define kMaxStreamingRows knob("MS", 8)

#define kForwardTiling Tiling{knob("FB",264), knob("FP",24), knob("FK",128)}
#define kBackwardTiling Tiling{knob("BB",264), knob("BP",48), knob("BK",128)}

/// Forward and backward must choose alike. Only then do they round the logits alike, and with huge
/// logits one rounding step is the difference between a weight of 1 and of 0.
template <class T, bool HasBFloat16Dot>
Products<T> choose_products(const Problem& problem) {
  if (problem.group * problem.queries <= kMaxStreamingRows) {
    return streaming_products<T>();
  }
  if constexpr (HasBFloat16Dot && std::is_same_v<T, float>) {
    if (problem.dtype() == core::DType::BFloat16) {
      return bfloat16_pair_products();
    }
  }
  return packed_products<T>();
}

template <bool HasBFloat16Dot, class Pass>
void with_setup(const Problem& problem, const Tiling& tiling, const Pass& pass) {
  const Tiling fit = fitted(tiling, problem);
  if (problem.dtype() == core::DType::Float64) {
    pass(Setup<double>{problem, choose_products<double, HasBFloat16Dot>(problem), fit});
  } else {
    pass(Setup<float>{problem, choose_products<float, HasBFloat16Dot>(problem), fit});
  }
}

template <bool HasBFloat16Dot>
void run_forward(const Problem& problem, const core::Results& results) {
  with_setup<HasBFloat16Dot>(problem, kForwardTiling, [&](const auto& setup) {
    results.is_weights ? weights_forward(setup, results) : attention_forward(setup, results);
  });
}

template <bool HasBFloat16Dot>
void run_backward(const Problem& problem, const core::Results& results,
                  const core::Gradients& gradients) {
  with_setup<HasBFloat16Dot>(problem, kBackwardTiling,
                             [&](const auto& setup) { backward(setup, results, gradients); });
}

}  // namespace

extern const Kernels kKernels = {run_forward<false>, run_backward<false>, merge, merge_backward};

#if ATTNOPS_VECTOR_BYTES == 64
extern const Kernels kBFloat16DotKernels = {run_forward<true>, run_backward<true>, merge,
                                            merge_backward};
#endif

}  // namespace attnops::cpu::ATTNOPS_ISA

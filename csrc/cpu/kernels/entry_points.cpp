// Chooses the accumulation type and the products for a call.
#include "cpu/kernels/passes.h"
#include "cpu/paths.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

using core::Problem;

/// Forward and backward must choose alike. Only then do they round the logits alike, and with huge
/// logits one rounding step is the difference between a weight of 1 and of 0.
template <class T, bool HasBFloat16Dot>
Products<T> choose_products(const Problem& problem) {
  // With few rows, packing the keys costs more than it saves.
  const int64_t rows = problem.group * problem.queries;
  if constexpr (HasBFloat16Dot && std::is_same_v<T, float>) {
    if (problem.dtype() == core::DType::BFloat16 && rows > 4) {
      return bfloat16_pair_products();
    }
  }
  // Streaming ends each product with a sum across lanes, which a small depth does not repay.
  return rows > core::clamp(2 * problem.depth / kLanes<T>, 1, 8) ? packed_products<T>()
                                                                 : streaming_products<T>();
}

template <bool HasBFloat16Dot, class Pass>
void with_setup(const Problem& problem, bool for_backward, const Pass& pass) {
  const Tiling fit = choose_tiling(problem, for_backward);
  if (problem.dtype() == core::DType::Float64) {
    pass(Setup<double>{problem, choose_products<double, HasBFloat16Dot>(problem), fit});
  } else {
    pass(Setup<float>{problem, choose_products<float, HasBFloat16Dot>(problem), fit});
  }
}

template <bool HasBFloat16Dot>
void run_forward(const Problem& problem, const core::Results& results) {
  with_setup<HasBFloat16Dot>(problem, false, [&](const auto& setup) {
    results.is_weights ? weights_forward(setup, results) : attention_forward(setup, results);
  });
}

template <bool HasBFloat16Dot>
void run_backward(const Problem& problem, const core::Results& results,
                  const core::Gradients& gradients) {
  with_setup<HasBFloat16Dot>(problem, true,
                             [&](const auto& setup) { backward(setup, results, gradients); });
}

}  // namespace

extern const Kernels kKernels = {run_forward<false>, run_backward<false>, merge, merge_backward};

#if ATTNOPS_VECTOR_BYTES == 64 || defined(ATTNOPS_NEON)
extern const Kernels kBFloat16DotKernels = {run_forward<true>, run_backward<true>, merge,
                                            merge_backward};
#endif

}  // namespace attnops::cpu::ATTNOPS_ISA

#include "cpu/kernels/engines/int8_scores.h"
#include "cpu/kernels/engines/int8_sums.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

template <Products<float> (*Exact)()>
Products<float> falling_back_on() {
  return {.dot_products = create<DotProducts<float>, Int8DotProducts<Exact>>,
          .weighted_sums = create<WeightedSums<float>, Int8WeightedSums<Exact>>,
          .key_sums = nullptr,
          .is_int8 = true};
}

}  // namespace

Products<float> int8_products([[maybe_unused]] bool falls_back_on_pairs) {
#if ATTNOPS_VECTOR_BYTES == 64 || defined(ATTNOPS_NEON)
  if (falls_back_on_pairs) {
    return falling_back_on<bfloat16_pair_products>();
  }
#endif
  return falling_back_on<packed_products<float>>();
}

}  // namespace attnops::cpu::ATTNOPS_ISA

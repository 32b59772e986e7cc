#include "cpu/kernels/engines/pair_products.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

class VectorMultiplier {
 public:
  explicit VectorMultiplier(const ProductShape& shape) : lookahead_(*shape.lookahead) {}

  void operator()(const Product<float>& product, int64_t rows, int64_t width) {
    multiply<PairStep, float>(product, rows, width, lookahead_);
  }

 private:
  Lookahead& lookahead_;
};

}  // namespace

Products<float> bfloat16_pair_products() {
  return {create<DotProducts<float>, PairDotProducts<VectorMultiplier>>,
          create<WeightedSums<float>, PairWeightedSums<VectorMultiplier>>,
          create<KeySums<float>, PairKeySums<VectorMultiplier>>};
}

}  // namespace attnops::cpu::ATTNOPS_ISA

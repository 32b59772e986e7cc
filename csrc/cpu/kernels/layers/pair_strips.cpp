// The products of a linear layer on the bfloat16 dot product, and on AMX.
#include "cpu/aten_runtime.h"
#include "cpu/kernels/engines/pair_products.h"
#include "cpu/kernels/layers/strip_multiplier.h"
#include "cpu/kernels/passes.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

/// Scales the integers, and rounds that to bfloat16.
class IntegerPairReader {
 public:
  ATTNOPS_INLINE explicit IntegerPairReader(const std::byte* group) {
    ATTNOPS_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      const Floats scales = ATTNOPS_ISA::load(reinterpret_cast<const float*>(group) + v * kWidth);
      [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
        scales_[v][0] = shuffle<(Lane / 2)...>(scales, scales);
        scales_[v][1] = shuffle<((kWidth + Lane) / 2)...>(scales, scales);
      }(std::make_integer_sequence<int, kWidth>());
    }
  }

  ATTNOPS_INLINE Pairs load(const std::byte* row, int vector) const {
    const std::byte* first = row + 2 * kFloatLanes * vector;
    return to_pairs(load_integers(first) * scales_[vector][0],
                    load_integers(first + kWidth) * scales_[vector][1]);
  }

 private:
  Floats scales_[kTileVectors][2];
};

template <class Visit>
void visit_multiplier(const StripProduct& product, const Visit& visit) {
  using Plain = PlainRows<BFloat16, 2>;
  if (product.matrix.storage == Storage::Int8Pairs) {
    visit(StripMultiplier<IntegerRows<2>, IntegerPairReader, PairStep>());
  } else {
    visit(StripMultiplier<Plain, Plain::Reader, PairStep>());
  }
}

}  // namespace

void multiply_strip_of_pairs(const StripProduct& product) {
  visit_multiplier(product, [&]<class Multiplier>(Multiplier) { Multiplier::run(product); });
}

#if ATTNOPS_VECTOR_BYTES == 64
// oneDNN keeps code for each shape that it meets, so it only meets whole tiles.
void multiply_strip_with_amx(const StripProduct& product) {
  if (product.rows < kAmxRows) {
    multiply_strip_of_pairs(product);
    return;
  }
  visit_multiplier(product, [&]<class Multiplier>(Multiplier) {
    Multiplier::for_each_slab(product, [&](SlabProduct slab) {
      typename Multiplier::Widened widened;
      Multiplier::widen(slab, widened);
      if (slab.depth % kAmxRows != 0) {
        Multiplier::WideMultiplier::template multiply_slab<1>(slab, product.rows);
        return;
      }
      alignas(kCacheLine) float terms[kMostBlockRows * kStripWidth];
      multiply_tiles({.rows = core::round_up(product.rows, kAmxRows),
                      .columns = kStripWidth,
                      .depth = slab.depth,
                      .a = slab.input,
                      .a_stride = slab.input_stride,
                      .b = reinterpret_cast<const float*>(slab.slab),
                      .b_stride = kStripWidth,
                      .c = terms,
                      .c_stride = kStripWidth});
      for (int64_t at = 0; at < product.rows * kStripWidth; at += kWidth) {
        store(slab.sums + at, load(terms + at) + (slab.is_first ? Floats{} : load(slab.sums + at)));
      }
    });
  });
  release_onednn_tiles();
}
#endif

}  // namespace attnops::cpu::ATTNOPS_ISA

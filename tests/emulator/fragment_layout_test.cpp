// The emulated mma and ldmatrix against NVIDIA's tables, so that the kernels and the emulator
// cannot share one wrong idea of a fragment.
#include <gtest/gtest.h>

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

#include "emulator/small_kernel.h"

namespace attnops::test {
namespace {

/// The layouts map (lane, value) to a column-major index in A (M, K), B (N, K) and C (M, N).
template <class Instruction, core::DType Element>
void expect_mma_like() {
  using Traits = cute::MMA_Traits<Instruction>;
  const auto a_at = [](int index) { return static_cast<float>(index * 37 % 251); };
  const auto b_at = [](int index) { return static_cast<float>(index * 53 % 127); };
  run_small_kernel(32, [&](int64_t) {
    const int lane = cuda::lane_index();
    const auto word = [&](const auto& layout, const auto& at, int part) {
      if constexpr (Element == core::DType::Float32) {
        return cuda::bits_of(at(layout(lane, part)));
      } else {
        return cuda::pack<Element>(at(layout(lane, 2 * part)), at(layout(lane, 2 * part + 1)));
      }
    };
    uint32_t a[4];
    float c[4];
    for (int part = 0; part < 4; ++part) {
      a[part] = word(typename Traits::ALayout{}, a_at, part);
      c[part] = static_cast<float>(typename Traits::CLayout{}(lane, part));
    }
    cuda::mma<Element>(c[0], c[1], c[2], c[3], a, word(typename Traits::BLayout{}, b_at, 0),
                       word(typename Traits::BLayout{}, b_at, 1));
    for (int part = 0; part < 4; ++part) {
      const int index = typename Traits::CLayout{}(lane, part);
      auto expected = static_cast<float>(index);
      for (int k = 0; k < cute::get<2>(typename Traits::Shape_MNK{}); ++k) {
        expected += a_at(index % 16 + 16 * k) * b_at(index / 16 + 8 * k);
      }
      EXPECT_EQ(c[part], expected) << "lane " << lane << ", value " << part;
    }
  });
}

TEST(FragmentLayout, OfMmaIsNvidias) {
  expect_mma_like<cute::SM80_16x8x16_F32BF16BF16F32_TN, core::DType::BFloat16>();
  expect_mma_like<cute::SM80_16x8x16_F32F16F16F32_TN, core::DType::Float16>();
  expect_mma_like<cute::SM80_16x8x8_F32TF32TF32F32_TN, core::DType::Float32>();
}

/// The layouts map (lane, bit) to a bit of the data. Each element here holds its own number.
template <class Instruction, bool Transposed>
void expect_load_like() {
  using Traits = cute::Copy_Traits<Instruction>;
  run_small_kernel(32, [](int64_t) {
    const int lane = cuda::lane_index();
    const auto word_of = [&](const auto& layout, int word) -> uint32_t {
      return layout(lane, 32 * word) / 16 | layout(lane, 32 * word + 16) / 16 << 16;
    };
    const uint32_t row = lane * 13 % 32 * 32;
    for (int word = 0; word < 4; ++word) {
      cuda::store_shared(row + 4 * word, word_of(typename Traits::SrcLayout{}, word));
    }
    cuda::sync_block();
    uint32_t matrices[4];
    cuda::load_matrices<Transposed>(matrices, row);
    for (int word = 0; word < 4; ++word) {
      EXPECT_EQ(matrices[word], word_of(typename Traits::DstLayout{}, word)) << "lane " << lane;
    }
  });
}

TEST(FragmentLayout, OfLdmatrixIsNvidias) {
  expect_load_like<cute::SM75_U32x4_LDSM_N, false>();
  expect_load_like<cute::SM75_U16x8_LDSM_T, true>();
}

}  // namespace
}  // namespace attnops::test

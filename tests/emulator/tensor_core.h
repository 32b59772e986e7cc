#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/view.h"

// The arithmetic of an H100's tensor cores, as Khattak and Mikaitis measured it. For each sum:
//
// 1. A product is exact, and its exponent is the sum of its factors'. A subnormal factor has its
//    type's least normal exponent. Zeros take no part.
// 2. Each product and the old sum are cut, towards zero, to 25 bits below the largest exponent.
// 3. They are added exactly, and the total is cut to float32, towards zero.
namespace attnops::emulator {

/// One instruction's depth is 8 words, each of two 16-bit elements or of one in TF32.
constexpr int kDepthWords = 8;
constexpr int kWarpRows = 16;

using LeftWords = std::array<std::array<uint32_t, kWarpRows>, kDepthWords>;
using ColumnWords = std::array<uint32_t, kDepthWords>;
using ColumnSums = std::array<float, kWarpRows>;

/// C += A B, column by column. Float32 stands for TF32, to which it cuts the factors.
void add_products(core::DType element, const LeftWords& a, std::span<const ColumnWords> b,
                  std::span<ColumnSums> c);

// Where a lane's registers lie in the matrices.

inline uint32_t& word_of_lane(LeftWords& a, unsigned lane, unsigned part) {
  return a[lane % 4 + part / 2 * 4][lane / 4 + part % 2 * 8];
}

inline float& sum_of_lane(std::span<ColumnSums> c, unsigned lane, unsigned part) {
  return c[part / 4 * 8 + lane % 4 * 2 + part % 2][lane / 4 + part / 2 % 2 * 8];
}

}  // namespace attnops::emulator

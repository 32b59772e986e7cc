#pragma once

// x86's VPDPBUSD and Arm's USDOT multiply four unsigned bytes by four signed ones in each 32-bit
// lane, and add the products to an integer. Such a lane of four bytes is a quad.

#include "cpu/kernels/engines/micro_kernel.h"

namespace attnops::cpu::ATTNOPS_ISA {

using Floats = Vec<float>;
using Ints = Vec<int32_t>;
using Quads = Vec<int32_t>;
constexpr int kWidth = kLanes<float>;

struct QuadStep {
  /// `a` holds unsigned bytes, and `b` signed ones.
  ATTNOPS_INLINE Ints operator()(Quads a, Quads b, Ints sum) const {
#if defined(__AVX512VNNI__) && ATTNOPS_VECTOR_BYTES == 64
    // Around the intrinsic, GCC copies every sum to another register and back.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined(__AVXVNNI__) && ATTNOPS_VECTOR_BYTES == 32
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#elif defined(ATTNOPS_NEON)
    return vusdotq_s32(sum, vreinterpretq_u8_s32(a), vreinterpretq_s8_s32(b));
#else
    for (int shift = 0; shift < 32; shift += 8) {
      const auto high = std::bit_cast<Ints>(std::bit_cast<Words>(b) << (24 - shift));
      sum += (a >> shift & 0xFF) * (high >> 24);
    }
    return sum;
#endif
  }
};

ATTNOPS_INLINE Floats to_floats(Ints ints) {
  return __builtin_convertvector(ints, Floats);
}

ATTNOPS_INLINE Floats magnitudes(Floats floats) {
  return std::bit_cast<Floats>(std::bit_cast<Words>(floats) & 0x7FFFFFFF);
}

/// Byte n of each quad is the whole part of that lane of part(n), which must be from 0 to under
/// 256.
template <class Part>
ATTNOPS_INLINE Quads to_quads(const Part& part) {
  const auto byte = [&](int n) __attribute__((always_inline)) {
    return std::bit_cast<Words>(__builtin_convertvector(part(n), Ints)) << (8 * n);
  };
  return std::bit_cast<Quads>(byte(0) | byte(1) | byte(2) | byte(3));
}

/// With this added, to_quads rounds a number of up to 127 in magnitude, and raises it by 128.
constexpr float kRaiseAndRound = 128.5F;

/// Four bytes of 128. An exclusive or with them turns raised bytes into signed ones.
constexpr int32_t kRaises = std::bit_cast<int32_t>(0x80808080U);

/// What multiply_tile reads of a product of quads: see Product.
struct QuadOperands {
  const int32_t* a;
  int64_t a_row_stride;
  int64_t a_depth_stride;
  const int32_t* b;
  int64_t b_stride;
  int64_t depth;
};

}  // namespace attnops::cpu::ATTNOPS_ISA

#include "emulator/tensor_core.h"

#include <immintrin.h>

#include <bit>
#include <cmath>

namespace attnops::emulator {
namespace {

using core::DType;
using Floats = float __attribute__((vector_size(32)));
using Integers = int32_t __attribute__((vector_size(32)));
using Words = uint32_t __attribute__((vector_size(32)));
using Shorts = int16_t __attribute__((vector_size(32)));

constexpr int kKeptBits = 25;
constexpr int kLeastFloatExponent = -126;
/// The exponents of zeros, and of infinities and NaN. Each stays apart when another is added to it.
constexpr int kAbsent = -1000;
constexpr int kNotFinite = 4000;

template <class Vector>
Vector larger(Vector a, Vector b) {
  return a > b ? a : b;
}

template <class Vector>
Vector vector_at(const void* address) {
  return std::bit_cast<Vector>(_mm256_loadu_si256(static_cast<const __m256i*>(address)));
}

template <DType Element>
Floats elements_of(Words words, int half) {
  if constexpr (Element == DType::Float32) {
    return std::bit_cast<Floats>(words & 0xFFFFE000U);
  } else if constexpr (Element == DType::BFloat16) {
    return std::bit_cast<Floats>(words >> 16 * half << 16);
  } else {
    const auto bits = std::bit_cast<__m256i>(words >> 16 * half & 0xFFFFU);
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1)));
  }
}

Integers exponents_of(Floats values, int least) {
  const Integers magnitudes = std::bit_cast<Integers>(values) & 0x7FFFFFFF;
  const Integers exponents = larger((magnitudes >> 23) - 127, Integers{} + least);
  return magnitudes == 0 ? kAbsent : (exponents == 128 ? kNotFinite : exponents);
}

Shorts interleave(Integers low, Integers high) {
  return std::bit_cast<Shorts>(_mm256_blend_epi16(
      std::bit_cast<__m256i>(low), _mm256_slli_epi32(std::bit_cast<__m256i>(high), 16), 0xAA));
}

Floats powers_of_two(Integers exponents) {
  return std::bit_cast<Floats>((exponents + 127) << 23);
}

Words cut(Floats values) {
  return std::bit_cast<Words>(_mm256_cvttps_epi32(values));
}

/// A's rows fill two vectors, the upper and the lower, and one column of B meets them at a time.
template <DType Element>
class Multiplier {
 public:
  explicit Multiplier(const LeftWords& a) {
    for (int k = 0; k < kDepth; ++k) {
      for (int side = 0; side < 2; ++side) {
        a_[side][k] = elements_of<Element>(vector_at<Words>(&a[k % 8][8 * side]), k / 8);
      }
      a_exponents_[k] = interleave(exponents_of(a_[0][k], kLeast), exponents_of(a_[1][k], kLeast));
    }
  }

  void add_column(const ColumnWords& b, ColumnSums& c) const {
    float column[kDepth];
    int32_t exponents[kDepth];  // each twice, since a load can broadcast 32 bits and not 16
    for (int half = 0; half < kDepth / 8; ++half) {
      const Floats values = elements_of<Element>(vector_at<Words>(b.data()), half);
      const Integers own = exponents_of(values, kLeast);
      _mm256_storeu_ps(column + 8 * half, values);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(exponents + 8 * half),
                          std::bit_cast<__m256i>(interleave(own, own)));
    }
    Shorts largest = interleave(exponents_of(vector_at<Floats>(c.data()), kLeastFloatExponent),
                                exponents_of(vector_at<Floats>(&c[8]), kLeastFloatExponent));
#pragma GCC unroll 16
    for (int k = 0; k < kDepth; ++k) {
      largest =
          larger(largest, a_exponents_[k] + std::bit_cast<Shorts>(_mm256_set1_epi32(exponents[k])));
    }
    const auto both = std::bit_cast<Words>(largest);
    add_eight(a_[0], column, std::bit_cast<Integers>(both << 16) >> 16, c.data());
    add_eight(a_[1], column, std::bit_cast<Integers>(both) >> 16, &c[8]);
  }

 private:
  static constexpr int kDepth = Element == DType::Float32 ? 8 : 16;
  static constexpr int kLeast = Element == DType::Float16 ? -14 : kLeastFloatExponent;

  /// Counts in units of the last kept bit. The products' total then fits in 32 bits.
  static void add_eight(const Floats (&a)[kDepth], const float (&b)[kDepth], Integers largest,
                        float* sums) {
    // Between these exponents, float32 holds the unit and every product that counts.
    constexpr int kLowest = -100;
    constexpr int kHighest = 120;
    const Integers is_extreme =
        (largest > kHighest) | ((largest < kLowest) & (largest > kAbsent / 2));
    const Integers exponents = (is_extreme | (largest < kLowest)) ? 0 : largest;
    const Floats per_unit = powers_of_two(kKeptBits - exponents);
    Words products{};
#pragma GCC unroll 16
    for (int k = 0; k < kDepth; ++k) {
      products += cut(a[k] * b[k] * per_unit);
    }
    const auto before = vector_at<Floats>(sums);
    const Words old = cut(before * per_unit);
    const Words total = products + old;
    const auto overflows = std::bit_cast<Integers>((products ^ total) & (old ^ total));
    _mm256_storeu_ps(sums, _mm256_cvtepi32_ps(std::bit_cast<__m256i>(total)) *
                               powers_of_two(exponents - kKeptBits));
    for (unsigned rows = _mm256_movemask_ps(std::bit_cast<Floats>(is_extreme | overflows));
         rows != 0; rows &= rows - 1) {
      const int row = std::countr_zero(rows);
      sums[row] = add_in_double(a, b, row, largest[row], before[row]);
    }
  }

  /// The same for one sum that is out of that range.
  static float add_in_double(const Floats (&a)[kDepth], const float (&b)[kDepth], int row,
                             int largest, double old) {
    const double per_unit = largest > kNotFinite / 2 ? 1 : std::ldexp(1.0, kKeptBits - largest);
    double total = std::trunc(old * per_unit);
    for (int k = 0; k < kDepth; ++k) {
      total += std::trunc(double{a[k][row]} * b[k] * per_unit);
    }
    total /= per_unit;
    // Cutting would give the largest float32, and so hide an overflow.
    return static_cast<float>(std::fabs(total) >= 0x1p128 ? total * INFINITY : total);
  }

  Floats a_[2][kDepth];
  Shorts a_exponents_[kDepth];
};

/// It is not inlined, so that it stays between its caller's changes of the rounding mode.
template <DType Element>
[[gnu::noinline]] void add_columns(const LeftWords& a, std::span<const ColumnWords> b,
                                   std::span<ColumnSums> c) {
  const Multiplier<Element> multiplier(a);
  for (size_t column = 0; column < b.size(); ++column) {
    multiplier.add_column(b[column], c[column]);
  }
}

}  // namespace

void add_products(DType element, const LeftWords& a, std::span<const ColumnWords> b,
                  std::span<ColumnSums> c) {
  const unsigned mode = _mm_getcsr();
  _mm_setcsr((mode | _MM_ROUND_TOWARD_ZERO) & ~(_MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON));
  if (element == DType::BFloat16) {
    add_columns<DType::BFloat16>(a, b, c);
  } else if (element == DType::Float16) {
    add_columns<DType::Float16>(a, b, c);
  } else {
    add_columns<DType::Float32>(a, b, c);
  }
  _mm_setcsr(mode);
}

}  // namespace attnops::emulator

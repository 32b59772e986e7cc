#pragma once

#include "core/arithmetic.h"
#include "cpu/kernels/vectors/exponential.h"

// The elementary functions of a program, on vectors. Unlike the softmax's, they take any argument.
namespace attnops::cpu::ATTNOPS_ISA {

/// Whether a comparison holds in no lane, or a vector of integers is all 0.
template <class V>
ATTNOPS_INLINE bool is_all_zero(V lanes) {
#if defined(ATTNOPS_X86) && ATTNOPS_VECTOR_BYTES == 64
  const auto bits = std::bit_cast<__m512i>(lanes);
  return _mm512_test_epi32_mask(bits, bits) == 0;
#elif defined(ATTNOPS_X86)
  const auto bits = std::bit_cast<__m256i>(lanes);
  return _mm256_testz_si256(bits, bits) != 0;
#else
  uint64_t any = 0;
  for (int lane = 0; lane < kLanes<uint64_t>; ++lane) {
    any |= std::bit_cast<Vec<uint64_t>>(lanes)[lane];
  }
  return any == 0;
#endif
}

template <class T>
constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
template <class T>
constexpr int kExponentBias = std::numeric_limits<T>::max_exponent - 1;
/// Adding this rounds to a whole number, and leaves that in the lowest bits.
template <class T>
constexpr T kRoundsToWhole = UnsignedLike<T>{3} << (kMantissaBits<T> - 1);

template <class V>
ATTNOPS_INLINE auto bits_of(V x) {
  return std::bit_cast<Vec<UnsignedLike<LaneOf<V>>>>(x);
}

/// Exact for whole numbers.
template <class V>
ATTNOPS_INLINE V power_of_two(V x) {
  using T = LaneOf<V>;
  x = maximum(splat(T{-kExponentBias<T>}), x);
  const V rounded = x + kRoundsToWhole<T>;
  const V fraction = x - (rounded - kRoundsToWhole<T>);
  return std::bit_cast<V>((bits_of(rounded) + kExponentBias<T>) << kMantissaBits<T>) *
         multiply_add(polynomial(fraction, kTaylorCoefficients<T>), fraction, splat(T{1}));
}

/// A power of two gets the nearest result, since programs take the floor of such logs.
template <bool BaseTwo, class V>
ATTNOPS_INLINE V any_logarithm(V x) {
  using T = LaneOf<V>;
  constexpr T kLn2High = 0x1.62ep-1;  // its products with exponents are exact
  constexpr auto kLn2Low = static_cast<T>(std::numbers::ln2_v<long double> - kLn2High);
  const auto [exponent, of_mantissa] = split_logarithm(x);
  const V log = BaseTwo ? multiply_add(of_mantissa, splat(std::numbers::log2e_v<T>), exponent)
                        : exponent * kLn2High + (exponent * kLn2Low + of_mantissa);
  return x > 0 ? log : (x == 0 ? splat(-kInfinity<T>) : splat(std::numeric_limits<T>::quiet_NaN()));
}

template <class T>
constexpr T kLargestAngle = 8192;

template <bool IsCosine, class V>
ATTNOPS_INLINE V sine(V x) {
  using T = LaneOf<V>;
  // Pi in three parts. The products of the first two with a count of half turns are exact.
  constexpr T kHigh = 0x1.92p1;
  constexpr T kMiddle = 0x1.fb4p-11;
  constexpr T kLow = 0x1.4442d18469899p-23;
  constexpr auto kSeries = [] {
    std::array<T, sizeof(T) == 4 ? 7 : 11> coefficients{};
    long double term = 1;
    for (size_t n = 0; n < coefficients.size(); ++n) {
      coefficients[n] = static_cast<T>(term);
      term /= -static_cast<long double>((2 * n + 2) * (2 * n + 3));
    }
    return coefficients;
  }();
  constexpr T kShift = IsCosine ? 0.5 : 0;
  const V rounded = x * std::numbers::inv_pi_v<T> + kShift + kRoundsToWhole<T>;
  const V turns = rounded - kRoundsToWhole<T> - kShift;
  const V rest = x - turns * kHigh - turns * kMiddle - turns * kLow;
  const V unsigned_sine = rest * polynomial(rest * rest, kSeries);
  return std::bit_cast<V>(bits_of(unsigned_sine) ^ bits_of(rounded) << (8 * sizeof(T) - 1));
}

/// For the operations from Exp to Cos. A vector that holds an extreme argument, which the fast form
/// does not cover, goes through the standard library.
template <core::Op Operation, class V>
ATTNOPS_INLINE V elementary(V x) {
  using T = LaneOf<V>;
  using core::Op;
  constexpr T kLargestPower = kExponentBias<T> - 1;
  constexpr T kLargestLog = kLargestPower * std::numbers::ln2_v<T>;
  const auto unless = [&](auto is_extreme, V result) __attribute__((always_inline)) {
    if (!is_all_zero(is_extreme)) [[unlikely]] {
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        result[lane] = is_extreme[lane] ? core::apply<Operation, T>(x[lane], 0) : result[lane];
      }
    }
    return result;
  };
  constexpr T kHuge = std::numeric_limits<T>::max() / 2;
  if constexpr (Operation == Op::Exp) {
    return unless(x > kLargestLog, exponential(x));
  } else if constexpr (Operation == Op::Exp2) {
    return unless(x > kLargestPower, power_of_two(x));
  } else if constexpr (Operation == Op::Log || Operation == Op::Log2) {
    return unless((x > kHuge) | ((x > 0) & (x < std::numeric_limits<T>::min())),
                  any_logarithm<Operation == Op::Log2>(x));
  } else if constexpr (Operation == Op::Log1p) {
    // The factor undoes the rounding of the sum.
    const V sum = x + 1;
    return unless(x > kHuge, sum == 1 ? x : any_logarithm<false>(sum) * (x / (sum - 1)));
  } else if constexpr (Operation == Op::Tanh) {
    return hyperbolic_tangent(x);
  } else if constexpr (Operation == Op::Sigmoid) {
    return x < -kLargestLog ? V{} : 1 / (1 + exponential(-x));
  } else {
    return unless((x > kLargestAngle<T>) | (x < -kLargestAngle<T>), sine<Operation == Op::Cos>(x));
  }
}

}  // namespace attnops::cpu::ATTNOPS_ISA

#pragma once

#include <array>
#include <numbers>

#include "cpu/kernels/vectors/simd.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// exp(x) = power * 2^fraction, with power a power of two and |fraction| <= 1/2.
template <class V>
struct SplitExponential {
  V power, fraction;
};

/// For x up to the log of the largest finite value. Below the smallest normal result, power is
/// exactly 0. NaN stays in fraction.
template <class V>
ATTNOPS_INLINE SplitExponential<V> split_exponential(V x) {
  using T = LaneOf<V>;
  using Bits = UnsignedLike<T>;
  constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
  constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
  // Adding this rounds to a whole number, and leaves that plus the bias in the lowest bits.
  constexpr T kRounder = static_cast<T>((Bits{3} << (kMantissaBits - 1)) + kBias);
  const V log2e = splat(std::numbers::log2e_v<T>);

  x = maximum(splat(-kBias * std::numbers::ln2_v<T>), x);
  const V rounded = multiply_add(x, log2e, splat(kRounder));
  return {std::bit_cast<V>(std::bit_cast<Vec<Bits>>(rounded) << kMantissaBits),
          multiply_add(x, log2e, kRounder - rounded)};
}

/// The Taylor coefficients of (2^f - 1) / f, enough for full precision at |f| <= 1/2.
template <class T>
constexpr auto kTaylorCoefficients = [] {
  std::array<T, sizeof(T) == 4 ? 7 : 13> coefficients{};
  long double term = 1;
  for (size_t n = 0; n < coefficients.size(); ++n) {
    term *= std::numbers::ln2_v<long double> / static_cast<long double>(n + 1);
    coefficients[n] = static_cast<T>(term);
  }
  return coefficients;
}();

/// A minimax fit of the same function: 1 + f * p(f) is within 1e-7 of 2^f, relatively.
constexpr std::array<float, 5> kMinimaxCoefficients = {0.693147004F, 0.240222424F, 0.0555073358F,
                                                       0.00967151299F, 0.00132647273F};

template <class V, size_t Terms>
ATTNOPS_INLINE V polynomial(V x, const std::array<LaneOf<V>, Terms>& coefficients) {
  V sum = splat(coefficients[Terms - 1]);
  ATTNOPS_UNROLL
  for (size_t n = Terms - 1; n > 0; --n) {
    sum = multiply_add(sum, x, splat(coefficients[n - 1]));
  }
  return sum;
}

/// exp(0) is exactly 1, exp(-inf) exactly 0, and exp(NaN) is NaN.
template <class V>
ATTNOPS_INLINE V exponential(V x) {
  using T = LaneOf<V>;
  const auto [power, fraction] = split_exponential(x);
  if constexpr (sizeof(T) == 4) {
    return power * multiply_add(polynomial(fraction, kMinimaxCoefficients), fraction, splat(T{1}));
  } else {
    return power *
           multiply_add(polynomial(fraction, kTaylorCoefficients<T>), fraction, splat(T{1}));
  }
}

/// Rough is within 1e-4, relatively. Only floats have a rough form.
enum class Precision : uint8_t { Full, Rough };

/// The same for a logit less its row's largest. It may round x * log2(e), which matters no more
/// than the rounding of that difference does.
template <Precision Wanted, class V>
ATTNOPS_INLINE V softmax_term(V x) {
  if constexpr (sizeof(LaneOf<V>) == 8) {
    return exponential(x);
  } else {
#if defined(ATTNOPS_X86) && ATTNOPS_VECTOR_BYTES == 64
    // Minimax fits from 0 to 1.
    constexpr std::array kRough = {0.695116786F, 0.227644991F, 0.0770670443F};
    constexpr std::array kFull = {0.693151295F, 0.240164444F, 0.0557999164F, 0.00901702698F,
                                  0.00186713168F};
    const V exponent = x * std::numbers::log2e_v<float>;
    const V fraction = _mm512_reduce_ps(exponent, _MM_FROUND_FLOOR | _MM_FROUND_NO_EXC);
    const V slope =
        Wanted == Precision::Rough ? polynomial(fraction, kRough) : polynomial(fraction, kFull);
    const __mmask16 is_normal = _mm512_cmp_ps_mask(exponent, splat(-126.0F), _CMP_NLT_UQ);
    return _mm512_maskz_scalef_ps(is_normal, multiply_add(slope, fraction, splat(1.0F)), exponent);
#else
    constexpr std::array kRough = {0.693282927F, 0.242210959F, 0.0550089311F};
    const auto [power, fraction] = split_exponential(x);
    return Wanted == Precision::Rough
               ? power * multiply_add(polynomial(fraction, kRough), fraction, splat(1.0F))
               : exponential(x);
#endif
  }
}

/// log(x) = exponent * log(2) + of_mantissa
template <class V>
struct SplitLogarithm {
  V exponent, of_mantissa;
};

/// For a normal x up to half the largest.
template <class V>
ATTNOPS_INLINE SplitLogarithm<V> split_logarithm(V x) {
  using T = LaneOf<V>;
  using Bits = UnsignedLike<T>;
  constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
  constexpr T kWhole = Bits{1} << kMantissaBits;  // its lowest bit counts ones
  constexpr auto kOne = std::bit_cast<Bits>(T{1});
  // log(m) = 2 atanh(s), for s = (m - 1) / (m + 1)
  constexpr auto kSeries = [] {
    std::array<T, sizeof(T) == 4 ? 5 : 11> coefficients{};
    for (size_t n = 0; n < coefficients.size(); ++n) {
      coefficients[n] = T{2} / static_cast<T>(2 * n + 1);
    }
    return coefficients;
  }();
  // x = m * 2^exponent, with m within a factor of sqrt(2) of 1.
  const auto bits = std::bit_cast<Vec<Bits>>(x);
  const auto biased = std::bit_cast<Vec<Bits>>(x * std::numbers::sqrt2_v<T>) >> kMantissaBits;
  const auto m = std::bit_cast<V>(bits - (biased << kMantissaBits) + kOne);
  const V exponent = std::bit_cast<V>(biased | std::bit_cast<Bits>(kWhole)) -
                     (kWhole + (std::numeric_limits<T>::max_exponent - 1));
  const V s = (m - 1) / (m + 1);
  return {exponent, s * polynomial(s * s, kSeries)};
}

/// For a softmax's sum, which is 0, NaN, or finite and not far under 1.
template <class V>
ATTNOPS_INLINE V logarithm(V x) {
  using T = LaneOf<V>;
  const auto [exponent, of_mantissa] = split_logarithm(x);
  const V log = multiply_add(exponent, splat(std::numbers::ln2_v<T>), of_mantissa);
  return x > 0 ? log : x - kInfinity<T>;
}

template <class V>
struct TanhAndSlope {
  V tanh, slope;
};

/// Both errors are relative. The tanh is built on exp(2x) - 1, since softcap multiplies small ones
/// back up. The slope is not 1 - tanh^2, which cancels where the tanh is near 1.
template <class V>
ATTNOPS_INLINE TanhAndSlope<V> tanh_and_slope(V x) {
  using T = LaneOf<V>;
  constexpr T kSaturated = 40;  // tanh(kSaturated / 2) rounds to 1 in double
  const auto [power, fraction] = split_exponential(minimum(splat(kSaturated), x + x));
  const V growth = polynomial(fraction, kTaylorCoefficients<T>) * fraction;
  const V excess = multiply_add(growth, power, power - 1);
  const V slope = multiply_add(growth, power, power) * 4 / ((excess + 2) * (excess + 2));
  return {excess / (excess + 2), x + x >= kSaturated ? V{} : slope};
}

template <class V>
ATTNOPS_INLINE V hyperbolic_tangent(V x) {
  return tanh_and_slope(x).tanh;
}

}  // namespace attnops::cpu::ATTNOPS_ISA

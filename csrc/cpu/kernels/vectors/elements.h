#pragma once

#include "core/view.h"
#include "cpu/kernels/vectors/simd.h"

// Loads and stores between a tensor's element type and vectors of the accumulation type T.
namespace attnops::cpu::ATTNOPS_ISA {

struct BFloat16 {
  uint16_t bits;
};
struct Float16 {
  uint16_t bits;
};

using Words = Vec<uint32_t>;
using HalfWords = VectorType<uint16_t, kVectorBytes / 2>::Type;

template <class T>
constexpr core::DType kDTypeOf = sizeof(T) == 4 ? core::DType::Float32 : core::DType::Float64;

/// Calls visit(Element{}) for a floating dtype that accumulates in T. Float32 goes with both,
/// because masks may be float32 whatever the inputs are.
template <class T, class Visit>
ATTNOPS_INLINE void visit_element(core::DType dtype, const Visit& visit) {
  if (dtype == core::DType::Float32) {
    visit(float{});
  } else if constexpr (sizeof(T) == 8) {
    visit(double{});
  } else if (dtype == core::DType::BFloat16) {
    visit(BFloat16{});
  } else {
    visit(Float16{});
  }
}

#ifdef ATTNOPS_X86
using X86HalfWords = decltype(ATTNOPS_X86(cvtps_ph)(Vec<float>{}, 0));
#endif

ATTNOPS_INLINE Words widen(HalfWords halves) {
#ifdef ATTNOPS_X86
  return std::bit_cast<Words>(ATTNOPS_X86(cvtepu16_epi32)(std::bit_cast<X86HalfWords>(halves)));
#elif defined(ATTNOPS_NEON)
  return vmovl_u16(halves);
#else
  return __builtin_convertvector(halves, Words);
#endif
}

/// Each word must be below 2^16.
ATTNOPS_INLINE HalfWords narrow(Words words) {
#if defined(ATTNOPS_X86) && ATTNOPS_VECTOR_BYTES == 32
  const auto both = std::bit_cast<__m256i>(words);
  return std::bit_cast<HalfWords>(
      _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
#else
  return __builtin_convertvector(words, HalfWords);
#endif
}

ATTNOPS_INLINE Vec<float> decode(HalfWords halves, BFloat16) {
  return std::bit_cast<Vec<float>>(widen(halves) << 16);
}

/// Rounds to nearest, ties to even.
ATTNOPS_INLINE HalfWords encode(Vec<float> value, BFloat16) {
  const auto bits = std::bit_cast<Words>(value);
  const Words rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  return narrow(value == value ? rounded : splat<uint32_t>(0x7FC0));  // NOLINT: NaN test
}

ATTNOPS_INLINE Vec<float> decode(HalfWords halves, Float16) {
#ifdef ATTNOPS_X86
  return ATTNOPS_X86(cvtph_ps)(std::bit_cast<X86HalfWords>(halves));
#elif defined(ATTNOPS_NEON)
  return vcvt_f32_f16(vreinterpret_f16_u16(halves));
#else
  // No step has a subnormal float, which set_flush_denormal would turn into 0.
  const Words bits = widen(halves);
  const Words magnitude = (bits & 0x7FFF) << 13;
  const Words normal = magnitude + (112U << 23);  // the difference of the exponents' biases
  const auto subnormal =
      std::bit_cast<Words>(std::bit_cast<Vec<float>>(normal + (1U << 23)) - 0x1p-14F);
  const Words special = magnitude >= 31U << 23 ? splat<uint32_t>(0x7F800000) : Words{};
  return std::bit_cast<Vec<float>>((magnitude < 1U << 23 ? subnormal : normal) | special |
                                   (bits >> 15 << 31));
#endif
}

/// Rounds to nearest, ties to even.
ATTNOPS_INLINE HalfWords encode(Vec<float> value, Float16) {
#ifdef ATTNOPS_X86
  return std::bit_cast<HalfWords>(ATTNOPS_X86(cvtps_ph)(value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(ATTNOPS_NEON)
  return vreinterpret_u16_f16(vcvt_f16_f32(value));
#else
  const auto bits = std::bit_cast<Words>(value);
  const auto magnitude = minimum(splat(0x1p16F), std::bit_cast<Vec<float>>(bits & 0x7FFFFFFF));
  const auto magnitude_bits = std::bit_cast<Words>(magnitude);
  const Words normal = (magnitude_bits - (112U << 23) + 0xFFF + ((magnitude_bits >> 13) & 1)) >> 13;
  // Floats near 1/2 are spaced as float16's subnormals are, so the addition does the rounding.
  const Words subnormal = std::bit_cast<Words>(magnitude + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  const Words finite = magnitude < 0x1p-14F ? subnormal : normal;
  return narrow((value == value ? finite : splat<uint32_t>(0x7E00)) |  // NOLINT: NaN test
                (bits >> 31 << 15));
#endif
}

template <class T, class Element>
ATTNOPS_INLINE Vec<T> load_as(const Element* source) {
  if constexpr (std::is_same_v<Element, T>) {
    return load(source);
  } else if constexpr (std::is_same_v<Element, float>) {
    VectorType<float, kVectorBytes / 2>::Type floats;
    std::memcpy(&floats, source, sizeof floats);
    return __builtin_convertvector(floats, Vec<T>);
  } else {
    HalfWords halves;
    std::memcpy(&halves, source, sizeof halves);
    return decode(halves, Element{});
  }
}

template <class T, class Element>
ATTNOPS_INLINE void store_as(Element* target, Vec<T> value) {
  if constexpr (std::is_same_v<Element, T>) {
    store(target, value);
  } else if constexpr (std::is_same_v<Element, float>) {
    using Floats = VectorType<float, kVectorBytes / 2>::Type;
    const auto floats = __builtin_convertvector(value, Floats);
    std::memcpy(target, &floats, sizeof floats);
  } else {
    const HalfWords halves = encode(value, Element{});
    std::memcpy(target, &halves, sizeof halves);
  }
}

/// Copies the first `count` of the Bytes / sizeof(Element) elements, and touches no others.
template <int Bytes, class Element>
ATTNOPS_INLINE void copy_first(Element* target, const Element* source, int64_t count,
                               bool fills_target) {
#if defined(ATTNOPS_X86) && ATTNOPS_VECTOR_BYTES == 64
  const __mmask64 mask = (uint64_t{1} << (count * sizeof(Element))) - 1;
  if constexpr (Bytes == 64) {
    const __m512i bytes = _mm512_maskz_loadu_epi8(mask, source);
    fills_target ? _mm512_storeu_si512(target, bytes)
                 : _mm512_mask_storeu_epi8(target, mask, bytes);
  } else {
    const auto half_mask = static_cast<__mmask32>(mask);
    const __m256i bytes = _mm256_maskz_loadu_epi8(half_mask, source);
    fills_target ? _mm256_storeu_epi8(target, bytes)
                 : _mm256_mask_storeu_epi8(target, half_mask, bytes);
  }
#else
  if (fills_target) {
    std::memset(target, 0, Bytes);
  }
  // Copies of a constant size are single instructions.
  int64_t done = 0;
  ATTNOPS_UNROLL
  for (int run = Bytes / sizeof(Element) / 2; run > 0; run /= 2) {
    if ((count & run) != 0) {
      std::memcpy(target + done, source + done, run * sizeof(Element));
      done += run;
    }
  }
#endif
}

/// Fewer elements than a vector has lanes, and then zeros.
template <class T, class Element>
ATTNOPS_INLINE Vec<T> load_first_as(const Element* source, int64_t count) {
  Element whole[kLanes<T>];
  copy_first<sizeof whole>(whole, source, count, true);
  return load_as<T>(whole);
}

template <class T, class Element>
ATTNOPS_INLINE void store_first_as(Element* target, int64_t count, Vec<T> value) {
  Element whole[kLanes<T>];
  store_as<T>(whole, value);
  copy_first<sizeof whole>(target, whole, count, false);
}

}  // namespace attnops::cpu::ATTNOPS_ISA

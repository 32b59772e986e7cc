#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#ifdef __x86_64__
// GCC 12 takes the AVX-512 intrinsics' own "undefined" operands for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(ATTNOPS_NEON)
#include <arm_neon.h>
#endif

// Vectors as the compiler's own vector types, which become SSE2, NEON, AVX2 or AVX-512 code. Each
// build of this folder defines its namespace, ATTNOPS_ISA, and ATTNOPS_VECTOR_BYTES. Any width
// compiles for any CPU, which is how tests run the AVX-512 kernels on CPUs without AVX-512.
#if defined(__AVX512F__) && ATTNOPS_VECTOR_BYTES == 64
#define ATTNOPS_X86(operation) _mm512_##operation
#elif defined(__AVX2__) && ATTNOPS_VECTOR_BYTES == 32
#define ATTNOPS_X86(operation) _mm256_##operation
#endif

#define ATTNOPS_INLINE [[gnu::always_inline]] inline
#define ATTNOPS_UNROLL _Pragma("GCC unroll 16")

namespace attnops::cpu::ATTNOPS_ISA {

constexpr int kVectorBytes = ATTNOPS_VECTOR_BYTES;

template <class Element, int Bytes>
struct VectorType {
  using Type [[gnu::vector_size(Bytes)]] = Element;
};

template <class T>
using Vec = typename VectorType<T, kVectorBytes>::Type;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class V>
using LaneOf = std::remove_cvref_t<decltype(V{}[0])>;

template <class T>
using UnsignedLike = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <class T, int... Lane>
ATTNOPS_INLINE Vec<T> splat(T value, std::integer_sequence<int, Lane...>) {
  return Vec<T>{(static_cast<void>(Lane), value)...};
}

template <class T>
ATTNOPS_INLINE Vec<T> splat(T value) {
  return splat(value, std::make_integer_sequence<int, kLanes<T>>());
}

/// 0, 1, 2, ...
template <class T>
ATTNOPS_INLINE Vec<T> lane_numbers() {
  return []<int... Lane>(std::integer_sequence<int, Lane...>) {
    return Vec<T>{static_cast<T>(Lane)...};
  }(std::make_integer_sequence<int, kLanes<T>>());
}

template <class T>
ATTNOPS_INLINE Vec<T> load(const T* source) {
  Vec<T> value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

template <class T>
ATTNOPS_INLINE void store(T* target, Vec<T> value) {
  std::memcpy(target, &value, sizeof value);
}

/// a * b + c
template <class V>
ATTNOPS_INLINE V multiply_add(V a, V b, V c) {
#ifdef ATTNOPS_X86
  if constexpr (sizeof(LaneOf<V>) == 4) {
    return ATTNOPS_X86(fmadd_ps)(a, b, c);
  } else {
    return ATTNOPS_X86(fmadd_pd)(a, b, c);
  }
#elif defined(ATTNOPS_NEON)
  if constexpr (sizeof(LaneOf<V>) == 4) {
    return vfmaq_f32(c, a, b);
  } else {
    return vfmaq_f64(c, a, b);
  }
#else
  return a * b + c;
#endif
}

/// Gives b where either is NaN.
template <class V>
ATTNOPS_INLINE V maximum(V a, V b) {
#ifdef ATTNOPS_X86
  if constexpr (sizeof(LaneOf<V>) == 4) {
    return ATTNOPS_X86(max_ps)(a, b);
  } else {
    return ATTNOPS_X86(max_pd)(a, b);
  }
#else
  return a > b ? a : b;
#endif
}

/// Gives b where either is NaN.
template <class V>
ATTNOPS_INLINE V minimum(V a, V b) {
#ifdef ATTNOPS_X86
  if constexpr (sizeof(LaneOf<V>) == 4) {
    return ATTNOPS_X86(min_ps)(a, b);
  } else {
    return ATTNOPS_X86(min_pd)(a, b);
  }
#else
  return a < b ? a : b;
#endif
}

}  // namespace attnops::cpu::ATTNOPS_ISA

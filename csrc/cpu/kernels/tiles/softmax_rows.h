#pragma once

#include "core/problem.h"
#include "cpu/kernels/vectors/exponential.h"
#include "cpu/kernels/vectors/matrix.h"

// The steps of a softmax, over the whole vectors that cover `keys` in one row.
namespace attnops::cpu::ATTNOPS_ISA {

/// bfloat16 keeps a weight to 4e-3, forty times the error of the rough exponential.
inline bool rough_weights_suffice(const core::Problem& problem) {
  return problem.dtype() == core::DType::BFloat16;
}

/// May pass over NaN, which the exponentials then carry into the sum.
template <class T>
ATTNOPS_INLINE Vec<T> maximum_lanes(const T* logits, Range keys) {
  Vec<T> even = splat(-kInfinity<T>);
  Vec<T> odd = even;
  int64_t key = keys.begin;
  for (; key + kLanes<T> < keys.end; key += 2 * kLanes<T>) {
    even = maximum(even, load(logits + key));
    odd = maximum(odd, load(logits + key + kLanes<T>));
  }
  if (key < keys.end) {
    even = maximum(even, load(logits + key));
  }
  return maximum(even, odd);
}

/// Replaces each logit by exp(logit - shift). The lanes of the result add up to their sum.
template <Precision Exp = Precision::Full, class T>
ATTNOPS_INLINE Vec<T> exponentiate(T* logits, Range keys, T shift) {
  Vec<T> sum{};
#pragma GCC unroll 2
  for (int64_t key = keys.begin; key < keys.end; key += kLanes<T>) {
    const Vec<T> term = exponential<Exp>(load(logits + key) - shift);
    store(logits + key, term);
    sum += term;
  }
  return sum;
}

/// Replaces each logit by its weight.
template <Precision Exp, class T>
ATTNOPS_INLINE void to_weights(T* logits, Range keys, T shift, T inverse_sum) {
#pragma GCC unroll 2
  for (int64_t key = keys.begin; key < keys.end; key += kLanes<T>) {
    store(logits + key, exponential<Exp>(load(logits + key) - shift) * inverse_sum);
  }
}

/// A loss such as log(weight) has no finite gradient at a weight of 0, and needs none.
template <class T>
ATTNOPS_INLINE void clear_where_unweighted(T* gradient, const T* weights, Range keys) {
  for (int64_t key = keys.begin; key < keys.end; key += kLanes<T>) {
    store(gradient + key, load(weights + key) == 0 ? Vec<T>{} : load(gradient + key));
  }
}

}  // namespace attnops::cpu::ATTNOPS_ISA

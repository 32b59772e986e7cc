#pragma once

#include "core/problem.h"
#include "cpu/kernels/vectors/exponential.h"
#include "cpu/kernels/vectors/row_loops.h"

// The steps of a softmax, over the whole vectors that cover `keys`. They take up to as many rows as
// a vector has lanes, and a number for each row travels in one vector.
namespace attnops::cpu::ATTNOPS_ISA {

/// bfloat16 keeps a weight to 4e-3, forty times the error of the rough exponential.
inline bool rough_weights_suffice(const core::Problem& problem) {
  return problem.dtype() == core::DType::BFloat16;
}

/// May pass over NaN, which the exponentials then carry into the sum.
template <class T>
ATTNOPS_INLINE Vec<T> row_maxima(Matrix<T> logits, int64_t rows, Range keys) {
  return reduce_rows(rows, keys, -kInfinity<T>, Maximum{},
                     [=](int64_t r, int64_t key) { return load(logits[r] + key); });
}

/// As core::SoftmaxState::shift.
template <class V>
ATTNOPS_INLINE V shifts_of(V maxima) {
  return maxima == -kInfinity<LaneOf<V>> ? V{} : maxima;
}

/// As core::SoftmaxState::inverse_sum.
template <class V>
ATTNOPS_INLINE V inverses_of(V sums) {
  return sums == 0 ? V{} : 1 / sums;
}

/// Replaces each logit by exp(logit - its row's shift), and returns the rows' sums.
template <Precision Exp = Precision::Full, class T>
ATTNOPS_INLINE Vec<T> exponentiate(Matrix<T> logits, int64_t rows, Range keys, Vec<T> shifts) {
  T shift[kLanes<T>];
  store(shift, shifts);
  return reduce_rows(rows, keys, T{0}, Add{},
                     [&, logits](int64_t r, int64_t key) __attribute__((always_inline)) {
                       const Vec<T> term = softmax_term<Exp>(load(logits[r] + key) - shift[r]);
                       store(logits[r] + key, term);
                       return term;
                     });
}

/// Replaces each logit by its weight. This takes any number of rows.
template <Precision Exp, class T>
ATTNOPS_INLINE void to_weights(Matrix<T> logits, int64_t rows, Range keys, const T* shifts,
                               const T* inverse_sums) {
  for_each_vector<T>(rows, keys, [=](int64_t r, int64_t key) __attribute__((always_inline)) {
    store(logits[r] + key, softmax_term<Exp>(load(logits[r] + key) - shifts[r]) * inverse_sums[r]);
  });
}

/// A loss such as log(weight) has no finite gradient at a weight of 0, and needs none.
template <class V>
ATTNOPS_INLINE V where_weighted(V gradient, V weights) {
  return weights == 0 ? V{} : gradient;
}

/// The lanes of the result add up to one row's weights . their gradient.
template <class T>
ATTNOPS_INLINE Vec<T> weighted_lanes(const T* gradient, const T* weights, int64_t keys) {
  Vec<T> sum{};
  for (int64_t key = 0; key < keys; key += kLanes<T>) {
    const Vec<T> weight = load(weights + key);
    sum = multiply_add(where_weighted(load(gradient + key), weight), weight, sum);
  }
  return sum;
}

}  // namespace attnops::cpu::ATTNOPS_ISA

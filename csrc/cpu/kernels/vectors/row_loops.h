#pragma once

#include "cpu/kernels/vectors/matrix.h"
#include "cpu/kernels/vectors/shuffle.h"

// Loops over the whole vectors that cover `keys`, in several rows at once. A reduction takes up to
// as many rows as a vector has lanes, and gives a number for each in one vector.
namespace attnops::cpu::ATTNOPS_ISA {

/// Rows that share one loop over the keys. Short rows would spend their time on entering it.
template <class T>
constexpr int kRowsAbreast = std::min(4, kLanes<T>);

/// Lane r of the result combines all of term(r, key). The lanes past `rows` hold `initial`.
template <class T, class Combine, class Term>
ATTNOPS_INLINE Vec<T> reduce_rows(int64_t rows, Range keys, T initial, Combine combine,
                                  const Term& term) {
  Vec<T> lanes[kLanes<T>];
  ATTNOPS_UNROLL
  for (int r = 0; r < kLanes<T>; ++r) {
    lanes[r] = splat(initial);
  }
  for_each_row_group<kRowsAbreast<T>>(
      {0, rows}, [&]<int Count>(int64_t first, std::integral_constant<int, Count>)
                     __attribute__((always_inline)) {
                       Vec<T> totals[Count];
                       std::fill_n(totals, Count, splat(initial));
                       for (int64_t key = keys.begin; key < keys.end; key += kLanes<T>) {
                         ATTNOPS_UNROLL
                         for (int r = 0; r < Count; ++r) {
                           totals[r] = combine(totals[r], term(first + r, key));
                         }
                       }
                       ATTNOPS_UNROLL
                       for (int r = 0; r < Count; ++r) {
                         lanes[first + r] = totals[r];
                       }
                     });
  return reduce_each<T>(lanes, combine);
}

/// Calls visit(row, key) for each vector.
template <class T, class Visit>
ATTNOPS_INLINE void for_each_vector(int64_t rows, Range keys, const Visit& visit) {
  for_each_row_group<kRowsAbreast<T>>(
      {0, rows}, [&]<int Count>(int64_t first, std::integral_constant<int, Count>)
                     __attribute__((always_inline)) {
                       for (int64_t key = keys.begin; key < keys.end; key += kLanes<T>) {
                         ATTNOPS_UNROLL
                         for (int r = 0; r < Count; ++r) {
                           visit(first + r, key);
                         }
                       }
                     });
}

template <class T>
ATTNOPS_INLINE Vec<T> row_dots(Matrix<T> a, Matrix<T> b, int64_t rows, Range keys) {
  return reduce_rows(rows, keys, T{0}, Add{},
                     [=](int64_t r, int64_t key) { return load(a[r] + key) * load(b[r] + key); });
}

}  // namespace attnops::cpu::ATTNOPS_ISA

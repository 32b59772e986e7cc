#pragma once

#include "cpu/kernels/vectors/transfer.h"

// With a few rows, a key's gradient is complete after one short sum. Clearing sums, adding to them
// and copying them out would take three times as long as writing it straight to its tensor.
namespace attnops::cpu::ATTNOPS_ISA {

/// Vectors vectors, from `column` on, of Keys keys, from `key` on. Only `last` lanes of the last
/// vector are written.
template <int Keys, int Vectors, class T, class Element, class Count>
ATTNOPS_INLINE void write_key_tile(Matrix<T> weights, Matrix<T> b, int64_t rows, T alpha,
                                   int64_t key, int64_t column, Count last, Element* out,
                                   int64_t stride) {
  Vec<T> sums[Keys][Vectors];
  const auto add_row = [&](int64_t row, auto is_first) __attribute__((always_inline)) {
    ATTNOPS_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec<T> right = load(b[row] + column + v * kLanes<T>);
      ATTNOPS_UNROLL
      for (int k = 0; k < Keys; ++k) {
        const Vec<T> left = splat(weights[row][key + k]);
        sums[k][v] = is_first ? left * right : multiply_add(left, right, sums[k][v]);
      }
    }
  };
  add_row(0, std::true_type());
  for (int64_t row = 1; row < rows; ++row) {
    add_row(row, std::false_type());
  }
  ATTNOPS_UNROLL
  for (int k = 0; k < Keys; ++k) {
    ATTNOPS_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      Element* to = out + (key + k) * stride + column + v * kLanes<T>;
      v + 1 < Vectors || last == kLanes<T> ? store_as<T>(to, sums[k][v] * alpha)
                                           : store_first_as<T>(to, last, sums[k][v] * alpha);
    }
  }
}

/// out[key] = alpha * sum of weights[row][key] * b[row], for `keys` of a tile. `out` starts at the
/// tile, and has dense rows or dense columns.
template <class T>
void write_key_sums(Matrix<T> weights, Matrix<T> b, int64_t rows, Range keys, int64_t width,
                    T alpha, Slice out) {
  // With dense columns, the keys and the columns change parts.
  weights = weights.from(0, keys.begin);
  out = out.from(keys.begin);
  int64_t count = keys.size();
  if (out.column_stride != 1 && (width > 1 || out.row_stride == 1)) {
    std::swap(weights, b);
    std::swap(count, width);
    out = transposed(out);
  }
  visit_element<T>(out.dtype, [&]<class Element>(Element) {
    constexpr int kWide = 4;
    constexpr auto kWhole = std::integral_constant<int, kLanes<T>>();
    for_each_row_group<kVectorBytes == 64 ? 4 : 2>({0, count}, [&](int64_t key, auto group) {
      const auto write = [&]<int Vectors>(int64_t column,
                                          auto last) __attribute__((always_inline)) {
        write_key_tile<group(), Vectors>(weights, b, rows, alpha, key, column, last,
                                         out.as<Element>(), out.row_stride);
      };
      int64_t column = 0;
      for (; column + kWide * kLanes<T> <= width; column += kWide * kLanes<T>) {
        write.template operator()<kWide>(column, kWhole);
      }
      for (; column + kLanes<T> <= width; column += kLanes<T>) {
        write.template operator()<1>(column, kWhole);
      }
      if (column < width) {
        write.template operator()<1>(column, width - column);
      }
    });
  });
}

}  // namespace attnops::cpu::ATTNOPS_ISA

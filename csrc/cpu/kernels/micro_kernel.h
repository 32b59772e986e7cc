#pragma once

#include <array>

#include "cpu/kernels/matrix.h"

// The register-blocked product that all matrix work goes through.
namespace attnops::cpu::ATTNOPS_ISA {

/// C = alpha * A B, or C += alpha * A B. A's elements are broadcast, so it may have any strides.
/// B and C are read and written in whole vectors along their rows.
template <class T, class Element = T>
struct Product {
  const T* a;
  int64_t a_row_stride;
  int64_t a_depth_stride;
  const Element* b;
  int64_t b_stride;
  int64_t depth;
  Matrix<T> c;
  T alpha;
  bool accumulate;
};

struct MultiplyAdd {
  template <class V>
  ATTNOPS_INLINE V operator()(V a, V b, V sum) const {
    return multiply_add(a, b, sum);
  }
};

/// The Rows x Vectors tile of C at (row, column), with every sum in a register. Each sum runs over
/// the depth in order, so an element's bits do not depend on the tile that it falls in.
template <int Rows, int Vectors, class Step, class T, class Element>
ATTNOPS_INLINE void multiply_tile(const Product<T, Element>& product, int64_t row, int64_t column) {
  const int64_t a_row_stride = product.a_row_stride;
  const T* a = product.a + row * a_row_stride;
  const Element* b = product.b + column;
  Vec<T> sums[Rows][Vectors];
  ATTNOPS_UNROLL
  for (int r = 0; r < Rows; ++r) {
    ATTNOPS_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = Vec<T>{};
    }
  }
#pragma GCC unroll 2
  for (int64_t k = product.depth; k > 0; --k) {
    Vec<T> right[Vectors];
    ATTNOPS_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      right[v] = load_as<T>(b + v * kLanes<T>);
    }
    ATTNOPS_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec<T> left = splat(a[r * a_row_stride]);
      ATTNOPS_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = Step{}(left, right[v], sums[r][v]);
      }
    }
    a += product.a_depth_stride;
    b += product.b_stride;
  }
  const Matrix<T> c = product.c.from(row, column);
  const Vec<T> alpha = splat(product.alpha);
  const bool accumulate = product.accumulate;
  ATTNOPS_UNROLL
  for (int r = 0; r < Rows; ++r) {
    ATTNOPS_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      T* target = c[r] + v * kLanes<T>;
      store(target, accumulate ? multiply_add(sums[r][v], alpha, load(target)) : sums[r][v] * alpha);
    }
  }
}

constexpr int kTileRows = 6;
#if ATTNOPS_VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int kTileVectors = 4;  // 24 sums in 32 registers
#else
constexpr int kTileVectors = 2;  // 12 sums in 16 registers
#endif

/// The tiles that cover `rows` of one column strip.
template <int Rows, int Vectors, class Step, class T>
void multiply_strip(const Product<T>& product, Range rows, int64_t column) {
  for (int64_t row = rows.begin; row < rows.end; row += Rows) {
    multiply_tile<Rows, Vectors, Step>(product, row, column);
  }
}

/// All of a C with `rows` rows and `width` columns. A strip of B stays in L1 while A passes by.
template <class Step, class T>
void multiply(const Product<T>& product, int64_t rows, int64_t width) {
  static constexpr auto kStrips = []<int... Shape>(std::integer_sequence<int, Shape...>) {
    return std::array{
        &multiply_strip<Shape / kTileVectors + 1, Shape % kTileVectors + 1, Step, T>...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>());

  // Fewer than 4 rows cannot hide the latency of their sums, so they share with the tile before.
  const int64_t spare = rows % kTileRows;
  const int64_t tail = spare > 0 && spare < 4 && rows > kTileRows ? spare + kTileRows : spare;
  const int64_t body = rows - tail;
  const int64_t last = tail > kTileRows ? tail / 2 : 0;
  for (int64_t column = 0; column < width; column += kTileVectors * kLanes<T>) {
    const int64_t vectors = std::min<int64_t>(kTileVectors, padded<T>(width - column) / kLanes<T>);
    const auto run = [&](int64_t tile_rows, Range range) {
      if (!range.empty()) {
        kStrips[(tile_rows - 1) * kTileVectors + vectors - 1](product, range, column);
      }
    };
    run(kTileRows, {0, body});
    run(tail - last, {body, rows - last});
    run(last, {rows - last, rows});
  }
}

}  // namespace attnops::cpu::ATTNOPS_ISA

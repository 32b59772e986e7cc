#pragma once

#include <array>

#include "cpu/kernels/engines/lookahead.h"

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

  // Another kind of product has the members up to `depth`, and these two.

  ATTNOPS_INLINE Vec<T> start(int64_t /*column*/) const { return Vec<T>{}; }

  template <int Rows, int Vectors>
  ATTNOPS_INLINE void finish(const Vec<T> (&sums)[Rows][Vectors], int64_t row,
                             int64_t column) const {
    const Vec<T> factor = splat(alpha);
    const auto write = [&](auto adds) __attribute__((always_inline)) {
      const int64_t stride = c.stride;
      T* first = c[row] + column;
      ATTNOPS_UNROLL
      for (int r = 0; r < Rows; ++r, first += stride) {
        asm("" : "+r"(first));  // or GCC works out every address ahead, and runs out of registers
        ATTNOPS_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          T* target = first + v * kLanes<T>;
          store(target,
                adds ? multiply_add(sums[r][v], factor, load(target)) : sums[r][v] * factor);
        }
      }
    };
    accumulate ? write(std::true_type()) : write(std::false_type());
  }
};

struct MultiplyAdd {
  template <class V>
  ATTNOPS_INLINE V operator()(V a, V b, V sum) const {
    return multiply_add(a, b, sum);
  }
};

/// The Rows x Vectors tile of C at (row, column), with every sum in a register. Each sum runs over
/// the depth in order, so an element's bits do not depend on the tile that it falls in.
template <int Rows, int Vectors, class Step, class AnyProduct>
ATTNOPS_INLINE void multiply_tile(const AnyProduct& product, int64_t row, int64_t column,
                                  Lookahead* lookahead) {
  using T = std::remove_cvref_t<decltype(*product.a)>;
  const int64_t a_row_stride = product.a_row_stride;
  const T* a = product.a + row * a_row_stride;
  const auto* b = product.b + column;
  Vec<T> sums[Rows][Vectors];
  ATTNOPS_UNROLL
  for (int r = 0; r < Rows; ++r) {
    ATTNOPS_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = product.start(column + v * kLanes<T>);
    }
  }
  const auto step = [&, a_step = product.a_depth_stride, b_step = product.b_stride]()
                        __attribute__((always_inline)) {
                          Vec<T> right[Vectors];
                          ATTNOPS_UNROLL
                          for (int v = 0; v < Vectors; ++v) {
                            right[v] = load_as<T>(b + v * kLanes<T>);
                            if constexpr (requires { product.ahead; }) {
                              if (v * kLanes<T> * sizeof *b % kCacheLine == 0) {
                                fetch_ahead(b + v * kLanes<T>, product.ahead);
                              }
                            }
                          }
                          ATTNOPS_UNROLL
                          for (int r = 0; r < Rows; ++r) {
                            const Vec<T> left = splat(a[r * a_row_stride]);
                            ATTNOPS_UNROLL
                            for (int v = 0; v < Vectors; ++v) {
                              sums[r][v] = Step{}(left, right[v], sums[r][v]);
                            }
                          }
                          a += a_step;
                          b += b_step;
                        };
  int64_t left = product.depth;
  if (lookahead != nullptr) {
    left -= lookahead->fetch_between(left, step);
  }
#pragma GCC unroll 2
  for (; left > 0; --left) {
    step();
  }
  product.finish(sums, row, column);
}

#if ATTNOPS_VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int kTileVectors = 4;  // 24 sums in 32 registers
#else
constexpr int kTileVectors = 2;  // 12 sums in 16 registers
#endif
constexpr int kMostTileRows = 8;

constexpr int most_tile_rows(int64_t vectors) {
  return vectors == kTileVectors ? 6 : kMostTileRows;
}

/// The tiles that cover `rows` of one column strip.
template <int Rows, int Vectors, class Step, class AnyProduct>
void multiply_strip(const AnyProduct& product, Range rows, int64_t column, Lookahead& lookahead) {
  for (int64_t row = rows.begin; row < rows.end; row += Rows) {
    // A shallow product has too few steps to fetch as much as it writes.
    if (product.depth <= 8) {
      lookahead.fetch(Rows * Vectors * kVectorBytes / 2);
    }
    multiply_tile<Rows, Vectors, Step>(product, row, column, &lookahead);
  }
}

/// All of a C with `rows` rows and `width` columns. A strip of B stays in cache while A passes by.
/// Tiles are of even sizes, since a small one cannot hide the latency of its sums.
template <class Step, class T, class AnyProduct = Product<T>>
void multiply(const AnyProduct& product, int64_t rows, int64_t width, Lookahead& lookahead) {
  static constexpr auto kStrips = []<int... Shape>(std::integer_sequence<int, Shape...>) {
    return std::array{&multiply_strip<std::min(Shape / kTileVectors + 1,
                                               most_tile_rows(Shape % kTileVectors + 1)),
                                      Shape % kTileVectors + 1, Step, AnyProduct>...};
  }(std::make_integer_sequence<int, kMostTileRows * kTileVectors>());

  int64_t column = 0;
  for (int64_t left = padded<T>(width) / kLanes<T>; left > 0;) {
    const int64_t vectors = left > kTileVectors && left < 2 * kTileVectors
                                ? (left + 1) / 2
                                : std::min<int64_t>(left, kTileVectors);
    const auto tiles = static_cast<uint32_t>(
        vectors == kTileVectors ? core::ceil_div(rows, most_tile_rows(kTileVectors))
                                : core::ceil_div(rows, kMostTileRows));
    const int64_t fewer = static_cast<uint32_t>(rows) / tiles;
    const int64_t boundary = (rows - fewer * tiles) * (fewer + 1);
    if (boundary > 0) {
      kStrips[fewer * kTileVectors + vectors - 1](product, {0, boundary}, column, lookahead);
    }
    kStrips[(fewer - 1) * kTileVectors + vectors - 1](product, {boundary, rows}, column, lookahead);
    column += vectors * kLanes<T>;
    left -= vectors;
  }
}

}  // namespace attnops::cpu::ATTNOPS_ISA

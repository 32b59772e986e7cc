#pragma once

#include "cpu/kernels/layers/strips.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// Some rows of the input, times one slab.
struct SlabProduct {
  const float* input;
  int64_t input_stride;
  const std::byte* slab;
  int64_t depth;
  float* sums;
  bool is_first;
  const std::byte* ahead;
  int64_t bytes_per_fetch;
};

/// Step multiplies an input with what Reader loads. With few rows, the time goes to reading the
/// weights. So every step fetches a share of the next slab, and memory never waits for arithmetic.
template <class Layout, class Reader, class Step>
class StripMultiplier {
 public:
  /// Each sum takes the same steps whatever the rows, so a row's bits do not depend on its batch.
  static void run(const StripProduct& product) {
    for_each_slab(product, [&](SlabProduct slab) {
      if (product.rows <= kMostRowsUnwidened) {
        multiply_slab<core::ceil_div(kFetchedBytes, kCacheLine)>(slab, product.rows);
        return;
      }
      Widened widened;
      widen(slab, widened);
      WideMultiplier::template multiply_slab<1>(slab, product.rows, kFetchedBytes);
    });
  }

  template <class Visit>
  static void for_each_slab(const StripProduct& product, const Visit& visit) {
    const int64_t depth = rows_of<Layout>(product.matrix);
    const std::byte* slab =
        product.matrix.data.get() + product.strip * bytes_of_rows<Layout>(depth);
    for (int64_t first = 0; first < depth; first += kSlabDepth, slab += kSlabBytes) {
      visit(SlabProduct{product.input + first, product.input_stride, slab,
                        std::min(kSlabDepth, depth - first), product.sums, first == 0,
                        slab + kSlabBytes, 0});
    }
  }

  struct alignas(kCacheLine) Widened {
    float rows[kSlabDepth * kStripWidth];
  };
  using WideMultiplier = StripMultiplier<PlainRows<float>, PlainRows<float>::Reader, Step>;

  /// Makes the product's slab one whose rows are whole vectors already.
  static void widen(SlabProduct& product, Widened& widened) {
    if constexpr (Layout::kRowBytes < PlainRows<float>::kRowBytes) {
      float* target = widened.rows;
      for_each_row(product, [&](const Reader& reader, const std::byte* row) {
        ATTNOPS_UNROLL
        for (int v = 0; v < kTileVectors; ++v, target += kFloatLanes) {
          store(target, reader.load(row, v));
        }
      });
      product.slab = reinterpret_cast<const std::byte*>(widened.rows);
    }
  }

  /// In tiles of even sizes. Together they fetch `row_bytes` for each row of the slab.
  template <int Fetches>
  static void multiply_slab(SlabProduct product, uint32_t rows,
                            uint32_t row_bytes = kFetchedBytes) {
    static constexpr auto kTiles = []<int... Less>(std::integer_sequence<int, Less...>) {
      return std::array{&multiply_rows<Less + 1, Fetches>...};
    }(std::make_integer_sequence<int, kTileRows>());
    uint32_t tiles = (rows + kTileRows - 1) / kTileRows;
    product.bytes_per_fetch = row_bytes / (tiles * Fetches);
    for (; tiles > 0; --tiles) {
      const uint32_t taken = rows / tiles;
      kTiles[taken - 1](product);
      rows -= taken;
    }
  }

 private:
  static constexpr int kTileRows = most_tile_rows(kTileVectors);
  static constexpr int64_t kSlabBytes = bytes_of_rows<Layout>(kSlabDepth);
  static constexpr int64_t kFetchedBytes = kSlabBytes / kSlabDepth;
  /// More tiles repay widening the slab once. Integers cost most to widen.
  static constexpr int64_t kMostRowsUnwidened = (Layout::kScaleBytes > 0 ? 1 : 3) * kTileRows;

  template <class Visit>
  ATTNOPS_INLINE static void for_each_row(const SlabProduct& product, const Visit& visit) {
    const std::byte* row = product.slab;
    for (int64_t left = product.depth; left > 0; left -= Layout::kGroupRows) {
      const Reader reader(row);
      row += Layout::kScaleBytes;
      const std::byte* const end = row + std::min(left, Layout::kGroupRows) * Layout::kRowBytes;
#pragma GCC unroll 2
      for (; row != end; row += Layout::kRowBytes) {
        visit(reader, row);
      }
    }
  }

  /// Takes the next Rows rows, and moves `product` past them.
  template <int Rows, int Fetches>
  static void multiply_rows(SlabProduct& product) {
    Vec<float> sums[Rows][kTileVectors] = {};
    const float* input = product.input;
    const int64_t stride = product.input_stride;
    const int64_t bytes_per_fetch = product.bytes_per_fetch;
    const std::byte* ahead = product.ahead;
    for_each_row(product,
                 [&](const Reader& reader, const std::byte* row) __attribute__((always_inline)) {
                   ATTNOPS_UNROLL
                   for (int n = 0; n < Fetches; ++n, ahead += bytes_per_fetch) {
                     __builtin_prefetch(ahead, 0, 2);
                   }
                   Vec<float> weights[kTileVectors];
                   ATTNOPS_UNROLL
                   for (int v = 0; v < kTileVectors; ++v) {
                     weights[v] = reader.load(row, v);
                   }
                   ATTNOPS_UNROLL
                   for (int r = 0; r < Rows; ++r) {
                     const Vec<float> factor = splat(input[r * stride]);
                     ATTNOPS_UNROLL
                     for (int v = 0; v < kTileVectors; ++v) {
                       sums[r][v] = Step{}(factor, weights[v], sums[r][v]);
                     }
                   }
                   ++input;
                 });
    float* const totals = product.sums;
    const bool is_first = product.is_first;
    ATTNOPS_UNROLL
    for (int r = 0; r < Rows; ++r) {
      ATTNOPS_UNROLL
      for (int v = 0; v < kTileVectors; ++v) {
        float* total = totals + r * kStripWidth + v * kFloatLanes;
        store(total, is_first ? sums[r][v] : sums[r][v] + load(total));
      }
    }
    product.input += Rows * stride;
    product.sums += Rows * kStripWidth;
    product.ahead = ahead;
  }
};

}  // namespace attnops::cpu::ATTNOPS_ISA

#pragma once

// With few rows, time goes into reading keys and values. So they are read once, in their own dtype,
// and each cache line that is read fetches the one some keys further on. Fetched in bursts, memory
// would stand idle while the multipliers work.

#include "cpu/kernels/engines/micro_kernel.h"
#include "cpu/kernels/engines/products.h"
#include "cpu/kernels/vectors/shuffle.h"
#include "cpu/kernels/vectors/transfer.h"
#include "cpu/schedule.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// In elements. It must cover the latency of main memory, and still fit L1.
template <class Element>
int64_t distance_ahead(const Slice& x, int64_t width) {
  constexpr int64_t kBytes = 12 << 10;
  return core::ceil_div(kBytes, std::max<int64_t>(1, width) * sizeof(Element)) * x.row_stride;
}

/// The dot products of Rows rows with kLanes / Rows keys, reduced together into one vector. If
/// there are only `count` keys, the last stands in for the others.
template <int Rows, class Step, class T, class Element, class Count>
ATTNOPS_INLINE void dot_tile(Matrix<T> a, const Element* x, int64_t stride, Count count,
                             int64_t width, int64_t ahead, T alpha, Matrix<T> out) {
  constexpr int kKeys = kLanes<T> / Rows;
  Vec<T> sums[kLanes<T>];
  ATTNOPS_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    sums[lane] = Vec<T>{};
  }
  const auto add_column = [&](int64_t column, bool fetches,
                              const auto& load_key) __attribute__((always_inline)) {
    const Element* from = x + column;
    ATTNOPS_UNROLL
    for (int k = 0; k < kKeys; ++k) {
      asm("" : "+r"(from));  // or GCC keeps an address for each key, and runs out of registers
      if (fetches) {
        fetch_ahead(from, ahead);
      }
      const Vec<T> key = load_key(from);
      ATTNOPS_UNROLL
      for (int r = 0; r < Rows; ++r) {
        sums[r * kKeys + k] = Step{}(load(a[r] + column), key, sums[r * kKeys + k]);
      }
      from += k + 1 < count ? stride : 0;
    }
  };
  const auto whole = [](const Element* from) { return load_as<T>(from); };
  int64_t column = 0;
  for (; column + kLanes<T> <= width; column += kLanes<T>) {
    column * sizeof(Element) % kCacheLine == 0 ? add_column(column, true, whole)
                                               : add_column(column, false, whole);
  }
  if (column < width) {
    add_column(column, true,
               [&](const Element* from) { return load_first_as<T>(from, width - column); });
  }
  T dots[kLanes<T>];
  store(dots, reduce_each<T>(sums, Add{}) * alpha);
  ATTNOPS_UNROLL
  for (int r = 0; r < Rows; ++r) {
    std::memcpy(out[r], dots + r * kKeys, kKeys * sizeof(T));
  }
}

/// Whether a few rows should read X along its keys. A single column is dense both ways.
inline bool streams_by_columns(const Slice& x, int64_t width, int64_t rows) {
  return rows <= kMostRowsOnColumns && x.row_stride == 1 && (x.column_stride != 1 || width == 1);
}

template <class T, class Step>
class StreamingDotProducts final : public DotProducts<T> {
 public:
  explicit StreamingDotProducts(const ProductShape& shape)
      : width_(shape.width),
        rows_(shape.rows),
        lookahead_(*shape.lookahead),
        readable_(shape.keys, shape.width) {}

  void load(const Slice& x, int64_t keys) override {
    by_columns_ = streams_by_columns(x, width_, rows_);
    x_ = by_columns_ || x.column_stride == 1 ? x : readable_.copy(x, keys).slice();
  }

  void compute(Matrix<T> a, int64_t rows, Range keys, T alpha, Matrix<T> out) override {
    visit_readable([&]<class Element>(Element) {
      if (by_columns_) {
        compute_transposed<Element>(a, rows, keys, alpha, out);
        return;
      }
      const int64_t ahead = distance_ahead<Element>(x_, width_);
      const Element* x = x_.as<Element>();
      const int64_t stride = x_.row_stride, width = width_;
      for (int64_t row = 0; keys.end % kLanes<T> != 0 && row < rows; ++row) {
        store(out[row] + core::round_down(keys.end, kLanes<T>), Vec<T>{});
      }
      // The keys that all the rows take before the next ones, while they are in L1.
      const int64_t run = rows == 1 ? keys.size() : kLanes<T>;
      // Others' memory is fetched as fast as this reads: its keys, or with few of those its rows.
      const int64_t bytes = width_ * sizeof(Element) * (rows > keys.size() ? 2 : 1);
      for (int64_t first = keys.begin; first < keys.end; first += run) {
        const int64_t end = std::min(first + run, keys.end);
        for_each_row_group<std::min(4, kLanes<T>)>({0, rows}, [&](int64_t row, auto count) {
          const int64_t read = rows > keys.size() ? count() : (row == 0 ? kLanes<T> / count : 0);
          constexpr int kKeys = kLanes<T> / count;
          const auto tile = [&](int64_t key, auto real) __attribute__((always_inline)) {
            lookahead_.fetch(read * bytes);
            dot_tile<count(), Step>(a.from(row), x + key * stride, stride, real, width,
                                    row == 0 ? ahead : 0, alpha, out.from(row, key));
          };
          int64_t key = first;
          for (; key + kKeys <= end; key += kKeys) {
            tile(key, std::integral_constant<int, kKeys>());
          }
          if (key < end) {
            tile(key, end - key);
          }
        });
      }
    });
  }

 private:
  /// Pairs come as floats alone.
  template <class Visit>
  ATTNOPS_INLINE void visit_readable(const Visit& visit) const {
    if constexpr (std::is_same_v<Step, MultiplyAdd>) {
      visit_element<T>(x_.dtype, visit);
    } else {
      visit(T{});
    }
  }

  /// The same sums in the same order as dot_tile's, so that a logit does not depend on the keys'
  /// layout, which may differ in the backward pass. Each lane of those sums takes a few columns,
  /// and reads them in long runs.
  template <class Element>
  void compute_transposed(Matrix<T> a, int64_t rows, Range keys, T alpha, Matrix<T> out) {
    constexpr int kRunVectors = 16;
    constexpr int kTogether = 4;
    const int64_t stride = x_.column_stride, width = width_;
    const int lanes = static_cast<int>(std::min<int64_t>(kLanes<T>, width));
    Vec<T> sums[kRunVectors][kLanes<T>];
    for (int vector = 0; lanes < kLanes<T> && vector < kRunVectors; ++vector) {
      std::fill_n(sums[vector], kLanes<T>, Vec<T>{});
    }
    for (int64_t first = keys.begin; first < keys.end; first += kRunVectors * kLanes<T>) {
      const int64_t count = std::min<int64_t>(kRunVectors * kLanes<T>, keys.end - first);
      for (int64_t row = 0; row < rows; ++row) {
        for (int lane = 0; lane < lanes; ++lane) {
          // The next lane's columns, or the first one's for the next run.
          const int64_t ahead = lane + 1 < lanes ? stride : count - lane * stride;
          const auto add = [&]<int Vectors>(int64_t vector,
                                            const auto& load_keys) __attribute__((always_inline)) {
            Vec<T> sum[Vectors] = {};
            for (int64_t column = lane; column < width; column += kLanes<T>) {
              const Element* from = x_.as<Element>() + column * stride + first + vector * kLanes<T>;
              ATTNOPS_UNROLL
              for (int v = 0; v < Vectors; ++v) {
                fetch_ahead(from + v * kLanes<T>, ahead);
                sum[v] = Step{}(splat(a[row][column]), load_keys(from + v * kLanes<T>), sum[v]);
              }
            }
            ATTNOPS_UNROLL
            for (int v = 0; v < Vectors; ++v) {
              sums[vector + v][lane] = sum[v];
            }
          };
          int64_t vector = 0;
          for (; (vector + kTogether) * kLanes<T> <= count; vector += kTogether) {
            add.template operator()<kTogether>(vector, [](auto* at) { return load_as<T>(at); });
          }
          for (; vector * kLanes<T> < count; ++vector) {
            const int64_t left = count - vector * kLanes<T>;
            add.template operator()<1>(vector, [&](auto* at) {
              return left >= kLanes<T> ? load_as<T>(at) : load_first_as<T>(at, left);
            });
          }
        }
        for (int64_t vector = 0; vector * kLanes<T> < count; ++vector) {
          store(out[row] + first + vector * kLanes<T>, alpha * add_as_reduce_does<T>(sums[vector]));
        }
      }
    }
  }

  int64_t width_;
  int64_t rows_;
  bool by_columns_ = false;
  Lookahead& lookahead_;
  ReadableRows<T> readable_;
  Slice x_;
};

}  // namespace attnops::cpu::ATTNOPS_ISA

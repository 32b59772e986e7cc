// With few rows, time goes into reading keys and values. So they are read once, in their own dtype,
// a short run at a time, while as much of the next tile is fetched.
#include "cpu/kernels/engines/micro_kernel.h"
#include "cpu/kernels/engines/products.h"
#include "cpu/kernels/vectors/shuffle.h"
#include "cpu/kernels/vectors/transfer.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

constexpr int64_t kRunKeys = 16;

/// The dot products of Rows rows with kLanes / Rows keys, reduced together into one vector.
template <int Rows, class T, class Element>
ATTNOPS_INLINE void dot_tile(Matrix<T> a, const Element* x, int64_t x_stride, int64_t first_key,
                             int64_t last_key, int64_t width, T alpha, Matrix<T> out) {
  constexpr int kKeys = kLanes<T> / Rows;
  const Element* keys[kKeys];
  ATTNOPS_UNROLL
  for (int k = 0; k < kKeys; ++k) {
    keys[k] = x + std::min(first_key + k, last_key) * x_stride;
  }
  Vec<T> sums[kLanes<T>];
  ATTNOPS_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    sums[lane] = Vec<T>{};
  }
  const auto add_column = [&](int64_t column, const auto& load_key) __attribute__((always_inline)) {
    ATTNOPS_UNROLL
    for (int k = 0; k < kKeys; ++k) {
      const Vec<T> key = load_key(keys[k] + column);
      ATTNOPS_UNROLL
      for (int r = 0; r < Rows; ++r) {
        sums[r * kKeys + k] = multiply_add(load(a[r] + column), key, sums[r * kKeys + k]);
      }
    }
  };
  int64_t column = 0;
  for (; column + kLanes<T> <= width; column += kLanes<T>) {
    add_column(column, [](const Element* from) { return load_as<T>(from); });
  }
  if (column < width) {
    add_column(column, [&](const Element* from) { return load_first_as<T>(from, width - column); });
  }
  T dots[kLanes<T>];
  store(dots, reduce_each<T>(sums, Add{}) * alpha);
  ATTNOPS_UNROLL
  for (int r = 0; r < Rows; ++r) {
    std::memcpy(out[r] + first_key, dots + r * kKeys, kKeys * sizeof(T));
  }
}

/// The same sums in the same order, for one row and a vector of keys that are stored transposed.
/// So a logit does not depend on the keys' layout, which may differ in the backward pass.
template <class T, class LoadKeys>
ATTNOPS_INLINE Vec<T> dot_transposed(const T* a, int64_t width, const LoadKeys& load_column) {
  Vec<T> sums[kLanes<T>] = {};
  int64_t column = 0;
  for (; column + kLanes<T> <= width; column += kLanes<T>) {
    ATTNOPS_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      sums[lane] = multiply_add(splat(a[column + lane]), load_column(), sums[lane]);
    }
  }
  ATTNOPS_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (column + lane < width) {
      sums[lane] = multiply_add(splat(a[column + lane]), load_column(), sums[lane]);
    }
  }
  return add_as_reduce_does<T>(sums);
}

template <class T>
class StreamingDotProducts final : public DotProducts<T> {
 public:
  explicit StreamingDotProducts(const ProductShape& shape)
      : width_(shape.width),
        reads_transposed_(shape.rows <= 2),
        lookahead_(*shape.lookahead),
        readable_(shape.keys, shape.width) {}

  void load(const Slice& x, int64_t keys) override {
    const bool in_place = x.column_stride == 1 || (reads_transposed_ && is_transposed(x, width_));
    x_ = in_place ? x : readable_.copy(x, keys).slice();
  }

  void compute(Matrix<T> a, int64_t rows, Range keys, T alpha, Matrix<T> out) override {
    visit_element<T>(x_.dtype, [&]<class Element>(Element) {
      if (x_.column_stride != 1) {
        compute_transposed<Element>(a, rows, keys, alpha, out);
        return;
      }
      const int64_t row_bytes = width_ * sizeof(Element);
      for (int64_t row = 0; keys.end % kLanes<T> != 0 && row < rows; ++row) {
        store(out[row] + core::round_down(keys.end, kLanes<T>), Vec<T>{});
      }
      for (int64_t first = keys.begin; first < keys.end; first += kLanes<T>) {
        const int64_t end = std::min(first + kLanes<T>, keys.end);
        for_each_row_group<std::min(4, kLanes<T>)>({0, rows}, [&](int64_t row, auto count) {
          for (int64_t key = first; key < end; key += kLanes<T> / count) {
            // As much as this reads: its share of the keys, or with few of those its rows.
            lookahead_.fetch(rows > keys.size() ? 2 * count * row_bytes
                                                : kLanes<T> * row_bytes / rows);
            dot_tile<count()>(a.from(row), x_.as<Element>(), x_.row_stride, key, keys.end - 1,
                              width_, alpha, out.from(row));
          }
        });
      }
    });
  }

 private:
  template <class Element>
  void compute_transposed(Matrix<T> a, int64_t rows, Range keys, T alpha, Matrix<T> out) {
    const int64_t stride = x_.column_stride;
    for (int64_t key = keys.begin; key < keys.end; key += kLanes<T>) {
      lookahead_.fetch(kLanes<T> * width_ * sizeof(Element));
      const int64_t count = keys.end - key;
      for (int64_t row = 0; row < rows; ++row) {
        const Element* column = x_.as<Element>() + key;
        const auto whole = [&] { return load_as<T>(std::exchange(column, column + stride)); };
        const auto first = [&] {
          return load_first_as<T>(std::exchange(column, column + stride), count);
        };
        store(out[row] + key, alpha * (count >= kLanes<T> ? dot_transposed(a[row], width_, whole)
                                                          : dot_transposed(a[row], width_, first)));
      }
    }
  }

  int64_t width_;
  bool reads_transposed_;  // with more rows, it pays to transpose the keys once
  Lookahead& lookahead_;
  ReadableRows<T> readable_;
  Slice x_;
};

/// multiply_tile for fewer columns than a vector has lanes, which end B's rows.
template <int Rows, class T, class Element>
ATTNOPS_INLINE void multiply_last_columns(const Product<T, Element>& product, int64_t row,
                                          Range columns) {
  Vec<T> sums[Rows] = {};
  for (int64_t k = 0; k < product.depth; ++k) {
    const Vec<T> right =
        load_first_as<T>(product.b + k * product.b_stride + columns.begin, columns.size());
    ATTNOPS_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const T left = product.a[(row + r) * product.a_row_stride + k * product.a_depth_stride];
      sums[r] = multiply_add(splat(left), right, sums[r]);
    }
  }
  ATTNOPS_UNROLL
  for (int r = 0; r < Rows; ++r) {
    T* target = product.c[row + r] + columns.begin;
    store(target, multiply_add(sums[r], splat(product.alpha), load(target)));
  }
}

/// Covers `columns` with tiles of Vectors vectors, then with narrower ones.
template <int Rows, int Vectors, class T, class Element>
ATTNOPS_INLINE void multiply_across(const Product<T, Element>& product, int64_t row,
                                    Range columns) {
  for (; columns.size() >= Vectors * kLanes<T>; columns.begin += Vectors * kLanes<T>) {
    multiply_tile<Rows, Vectors, MultiplyAdd>(product, row, columns.begin, nullptr);
  }
  if constexpr (Vectors > 1) {
    multiply_across<Rows, Vectors / 2>(product, row, columns);
  } else if (!columns.empty()) {
    multiply_last_columns<Rows>(product, row, columns);
  }
}

template <class T>
class StreamingWeightedSums final : public WeightedSums<T> {
 public:
  explicit StreamingWeightedSums(const ProductShape& shape)
      : width_(shape.width), lookahead_(*shape.lookahead), readable_(shape.keys, shape.width) {}

  void load(const Slice& x, int64_t keys) override {
    x_ = x.column_stride == 1 ? x : readable_.copy(x, keys).slice();
  }

  void add(Matrix<T> weights, int64_t rows, Range keys, T alpha, Matrix<T> out) override {
    visit_element<T>(x_.dtype, [&]<class Element>(Element) {
      for (int64_t first = keys.begin; first < keys.end; first += kRunKeys) {
        const Product<T, Element> product{weights.data + first,
                                          weights.stride,
                                          1,
                                          x_.as<Element>() + first * x_.row_stride,
                                          x_.row_stride,
                                          std::min(kRunKeys, keys.end - first),
                                          out,
                                          alpha,
                                          true};
        lookahead_.fetch(kRunKeys * width_ * sizeof(Element));
        for_each_row_group<4>({0, rows}, [&](int64_t row, auto count) {
          multiply_across<count(), 8 / count()>(product, row, {0, width_});
        });
      }
    });
  }

 private:
  int64_t width_;
  Lookahead& lookahead_;
  ReadableRows<T> readable_;
  Slice x_;
};

}  // namespace

template <class T>
Products<T> streaming_products() {
  return {create<DotProducts<T>, StreamingDotProducts<T>>,
          create<WeightedSums<T>, StreamingWeightedSums<T>>, packed_products<T>().key_sums};
}

template Products<float> streaming_products();
template Products<double> streaming_products();

}  // namespace attnops::cpu::ATTNOPS_ISA

#include "cpu/kernels/engines/streaming_dots.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

/// The keys of one sum. Over like values, a sum's error follows its length.
constexpr int64_t kRunKeys = 16;

template <class T, class Element>
struct StreamedProduct : Product<T, Element> {
  int64_t ahead;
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
ATTNOPS_INLINE void multiply_across(const StreamedProduct<T, Element>& product, int64_t row,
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
      : width_(shape.width),
        rows_(shape.rows),
        keeps_bits_(shape.keeps_bits),
        lookahead_(*shape.lookahead),
        readable_(shape.keys, shape.width) {}

  void load(const Slice& x, int64_t keys) override {
    by_columns_ = !keeps_bits_ && streams_by_columns(x, width_, rows_);
    x_ = by_columns_ || x.column_stride == 1 ? x : readable_.copy(x, keys).slice();
  }

  void add(Matrix<T> weights, int64_t rows, Range keys, T alpha, Matrix<T> out) override {
    visit_element<T>(x_.dtype, [&]<class Element>(Element) {
      if (by_columns_) {
        add_by_columns<Element>(weights, rows, keys, alpha, out);
        return;
      }
      const int64_t ahead = distance_ahead<Element>(x_, width_);
      for (int64_t first = keys.begin; first < keys.end; first += kRunKeys) {
        StreamedProduct<T, Element> product{
            {weights.data + first, weights.stride, 1, x_.as<Element>() + first * x_.row_stride,
             x_.row_stride, std::min(kRunKeys, keys.end - first), out, alpha, true},
            ahead};
        lookahead_.fetch(kRunKeys * width_ * sizeof(Element));
        for_each_row_group<4>({0, rows}, [&](int64_t row, auto count) {
          multiply_across<count(), std::min(8, 4 * kTileVectors / count())>(product, row,
                                                                            {0, width_});
          product.ahead = 0;
        });
      }
    });
  }

 private:
  /// Each output is a dot product of a row's weights with a column.
  template <class Element>
  void add_by_columns(Matrix<T> weights, int64_t rows, Range keys, T alpha, Matrix<T> out) {
    constexpr int kTogether = 4;
    const int64_t stride = x_.column_stride;
    for (int64_t first = keys.begin; first < keys.end; first += kRunKeys * kLanes<T>) {
      const int64_t count = std::min(kRunKeys * kLanes<T>, keys.end - first);
      for (int64_t row = 0; row < rows; ++row) {
        const T* factors = weights[row] + first;
        for_each_row_group<kTogether>({0, width_}, [&](int64_t column, auto columns) {
          constexpr int kColumns = columns;
          const Element* x = x_.as<Element>() + column * stride + first;
          const int64_t ahead =
              column + kColumns < width_ ? kColumns * stride : count - column * stride;
          Vec<T> sums[kColumns] = {};
          const auto add = [&](int64_t key, const auto& load_keys) __attribute__((always_inline)) {
            ATTNOPS_UNROLL
            for (int c = 0; c < kColumns; ++c) {
              fetch_ahead(x + c * stride + key, ahead);
              sums[c] = multiply_add(cpu::ATTNOPS_ISA::load(factors + key),
                                     load_keys(x + c * stride + key), sums[c]);
            }
          };
          int64_t key = 0;
          for (; key + kLanes<T> <= count; key += kLanes<T>) {
            add(key, [](const Element* at) { return load_as<T>(at); });
          }
          if (key < count) {
            add(key, [&](const Element* at) { return load_first_as<T>(at, count - key); });
          }
          ATTNOPS_UNROLL
          for (int c = 0; c < kColumns; ++c) {
            out[row][column + c] += alpha * reduce(sums[c], Add{});
          }
        });
      }
    }
  }

  int64_t width_;
  int64_t rows_;
  bool keeps_bits_;
  bool by_columns_ = false;
  Lookahead& lookahead_;
  ReadableRows<T> readable_;
  Slice x_;
};

}  // namespace

template <class T>
Products<T> streaming_products() {
  return {.dot_products = create<DotProducts<T>, StreamingDotProducts<T, MultiplyAdd>>,
          .weighted_sums = create<WeightedSums<T>, StreamingWeightedSums<T>>,
          .key_sums = packed_products<T>().key_sums,
          .fetches_dense_rows = true};
}

template Products<float> streaming_products();
template Products<double> streaming_products();

}  // namespace attnops::cpu::ATTNOPS_ISA

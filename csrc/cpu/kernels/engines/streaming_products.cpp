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
      : width_(shape.width), lookahead_(*shape.lookahead), readable_(shape.keys, shape.width) {}

  void load(const Slice& x, int64_t keys) override {
    x_ = x.column_stride == 1 ? x : readable_.copy(x, keys).slice();
  }

  void add(Matrix<T> weights, int64_t rows, Range keys, T alpha, Matrix<T> out) override {
    visit_element<T>(x_.dtype, [&]<class Element>(Element) {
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
  int64_t width_;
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

#include "cpu/kernels/engines/micro_kernel.h"
#include "cpu/kernels/engines/products.h"
#include "cpu/kernels/vectors/transfer.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

template <class T>
class PackedDotProducts final : public DotProducts<T> {
 public:
  explicit PackedDotProducts(const ProductShape& shape)
      : width_(shape.width), lookahead_(*shape.lookahead), transposed_(shape.width, shape.keys) {}

  void load(const Slice& x, int64_t keys) override {
    read_transposed<T>(x, keys, width_, transposed_);
  }

  void compute(Matrix<T> a, int64_t rows, Range keys, T alpha, Matrix<T> out) override {
    // A strip of the packed keys must fit in L1.
    constexpr int64_t kDeepestStrip = 128;
    const int64_t step = core::ceil_div(width_, std::max<int64_t>(1, width_ / kDeepestStrip));
    int64_t first = 0;
    do {
      multiply<MultiplyAdd, T>(
          {a.data + first, a.stride, 1, transposed_[first] + keys.begin, transposed_.stride,
           std::min(step, width_ - first), out.from(0, keys.begin), alpha, first > 0},
          rows, keys.size(), lookahead_);
      first += step;
    } while (first < width_);
  }

 private:
  int64_t width_;
  Lookahead& lookahead_;
  Scratch<T> transposed_;
};

template <class T>
class PackedWeightedSums final : public WeightedSums<T> {
 public:
  explicit PackedWeightedSums(const ProductShape& shape)
      : width_(shape.width),
        is_read_once_(shape.block_rows <= shape.rows),
        lookahead_(*shape.lookahead),
        readable_(shape.keys, shape.width) {}

  void load(const Slice& x, int64_t keys) override {
    // Rows that lie far apart crowd a few cache sets, which matters if many panels read them.
    const bool is_compact = x.row_stride * sizeof(T) <= 512;
    const bool in_place =
        x.dtype == kDTypeOf<T> && vector_readable<T>(x, width_) && (is_compact || is_read_once_);
    x_ = in_place ? Matrix<T>{x.as<T>(), x.row_stride} : readable_.copy(x, keys);
  }

  void add(Matrix<T> weights, int64_t rows, Range keys, T alpha, Matrix<T> out) override {
    // Over like values, a sum's roundings all lean one way, so its error follows its length.
    constexpr int64_t kLongestSum = 128;
    const int64_t step = core::ceil_div(keys.size(), core::ceil_div(keys.size(), kLongestSum));
    for (int64_t first = keys.begin; first < keys.end; first += step) {
      multiply<MultiplyAdd, T>({weights.data + first, weights.stride, 1, x_[first], x_.stride,
                                std::min(step, keys.end - first), out, alpha, true},
                               rows, width_, lookahead_);
    }
  }

 private:
  int64_t width_;
  bool is_read_once_;
  Lookahead& lookahead_;
  ReadableRows<T> readable_;
  Matrix<T> x_;
};

template <class T>
class PlainKeySums final : public KeySums<T> {
 public:
  explicit PlainKeySums(const ProductShape& shape)
      : width_(shape.width), lookahead_(*shape.lookahead) {}

  void add(Matrix<T> weights, Matrix<T> b, int64_t rows, Range keys, T alpha,
           Matrix<T> out) override {
    multiply<MultiplyAdd, T>({weights.data + keys.begin, 1, weights.stride, b.data, b.stride, rows,
                              out.from(keys.begin), alpha, true},
                             keys.size(), width_, lookahead_);
  }

 private:
  int64_t width_;
  Lookahead& lookahead_;
};

}  // namespace

template <class T>
Products<T> packed_products() {
  return {create<DotProducts<T>, PackedDotProducts<T>>,
          create<WeightedSums<T>, PackedWeightedSums<T>>, create<KeySums<T>, PlainKeySums<T>>};
}

template Products<float> packed_products();
template Products<double> packed_products();

}  // namespace attnops::cpu::ATTNOPS_ISA

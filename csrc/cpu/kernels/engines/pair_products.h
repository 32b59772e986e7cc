#pragma once

// x86's VDPBF16PS and Arm's BFDOT multiply two pairs of bfloat16 per 32-bit lane, and add both
// products to a float. So both operands hold neighbours along the summed axis as one pair. Pairs
// travel as floats, which lets them use the float micro-kernel and transposition; nothing but
// a Multiplier computes with them.

#include "cpu/aten_runtime.h"
#include "cpu/kernels/engines/micro_kernel.h"
#include "cpu/kernels/engines/products.h"
#include "cpu/kernels/vectors/shuffle.h"
#include "cpu/kernels/vectors/transfer.h"

namespace attnops::cpu::ATTNOPS_ISA {

using Floats = Vec<float>;
using Pairs = Vec<float>;
constexpr int kWidth = kLanes<float>;

/// The numbers of `low` and then of `high`, rounded and paired.
ATTNOPS_INLINE Pairs to_pairs(Floats low, Floats high) {
#ifdef __AVX512BF16__
  return std::bit_cast<Pairs>(_mm512_cvtne2ps_pbh(high, low));
#elif defined(ATTNOPS_NEON)
  return vreinterpretq_f32_bf16(vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(low), high));
#else
  return std::bit_cast<Pairs>(std::array{encode(low, BFloat16{}), encode(high, BFloat16{})});
#endif
}

struct PairStep {
  ATTNOPS_INLINE Floats operator()(Pairs a, Pairs b, Floats sum) const {
#ifdef __AVX512BF16__
    return _mm512_dpbf16_ps(sum, std::bit_cast<__m512bh>(a), std::bit_cast<__m512bh>(b));
#elif defined(ATTNOPS_NEON)
    return vbfdotq_f32(sum, vreinterpretq_bf16_f32(a), vreinterpretq_bf16_f32(b));
#else
    const auto first = [](Pairs x) { return std::bit_cast<Floats>(std::bit_cast<Words>(x) << 16); };
    const auto second = [](Pairs x) {
      return std::bit_cast<Floats>(std::bit_cast<Words>(x) & 0xFFFF0000U);
    };
    return sum + second(a) * second(b) + first(a) * first(b);
#endif
  }
};

/// On AMX, whose tiles of 16 x 16 pairs must divide the product's sizes.
void multiply_tiles(const PairProduct& product);

constexpr int64_t pairs(int64_t n) {
  return core::ceil_div(n, 2);
}

/// Whether each row starts with a pair that can be read in place.
inline bool holds_pairs(const Slice& x) {
  return x.dtype == core::DType::BFloat16 && x.column_stride == 1 && x.row_stride % 2 == 0 &&
         reinterpret_cast<uintptr_t>(x.data) % sizeof(float) == 0;
}

inline Slice as_pairs(const Slice& x) {
  return {x.data, core::DType::Float32, x.row_stride / 2, 1};
}

/// target[r][c] = (source[r][2c], source[r][2c + 1])
inline void pair_columns(Matrix<float> source, int64_t rows, int64_t width, Matrix<float> target) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < width; column += int64_t{2} * kWidth) {
      const float* from = source[row] + column;
      store(target[row] + column / 2,
            to_pairs(load(from), column + kWidth < width ? load(from + kWidth) : Floats{}));
    }
  }
}

using Halves = Vec<uint16_t>;

/// Lane n of the result holds element n of the low half of `halves` and that of the high half.
ATTNOPS_INLINE Pairs interleave_halves(Pairs halves) {
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
    const auto elements = std::bit_cast<Halves>(halves);
    return std::bit_cast<Pairs>(shuffle<(Lane / 2 + Lane % 2 * kWidth)...>(elements, elements));
  }(std::make_integer_sequence<int, 2 * kWidth>());
}

/// target[r][c] = (source[2r][c], source[2r + 1][c])
template <class Element>
void pair_rows(const Element* source, int64_t stride, int64_t rows, int64_t width,
               Matrix<float> target) {
  for (int64_t row = 0; row < rows; row += 2) {
    const Element* from = source + row * stride;
    float* to = target[row / 2];
    int64_t column = 0;
    if constexpr (std::is_same_v<Element, BFloat16>) {
      for (; row + 1 < rows && column + kWidth < width; column += int64_t{2} * kWidth) {
        const Halves even = load(&from[column].bits);
        const Halves odd = load(&from[column + stride].bits);
        store(to + column, std::bit_cast<Pairs>(zip<1, 2 * kWidth, 0>(even, odd)));
        store(to + column + kWidth, std::bit_cast<Pairs>(zip<1, 2 * kWidth, 1>(even, odd)));
      }
    }
    for (; column < width; column += kWidth) {
      const Floats odd = row + 1 < rows ? load_as<float>(from + column + stride) : Floats{};
      store(to + column, interleave_halves(to_pairs(load_as<float>(from + column), odd)));
    }
  }
}

// A Multiplier is built from a ProductShape, and called as `multiply` is, without the lookahead.

template <class Multiplier>
class PairDotProducts final : public DotProducts<float> {
 public:
  explicit PairDotProducts(const ProductShape& shape)
      : width_(shape.width),
        multiply_(shape),
        readable_(shape.keys, shape.width),
        x_(shape.keys, pairs(shape.width)),
        transposed_(padded<float>(pairs(shape.width)), shape.keys),
        a_(shape.block_rows + shape.rows, pairs(shape.width)) {}  // AMX reads past the last row

  void load_rows(Matrix<float> a, int64_t rows, float /*alpha*/) override {
    rows_ = a;
    pair_columns(a, rows, width_, a_);
  }

  void load(const Slice& x, int64_t keys) override {
    read_transposed<float>(pairs_of(x, keys), keys, pairs(width_), transposed_);
  }

  void compute(Matrix<float> a, int64_t rows, Range keys, float alpha, Matrix<float> out) override {
    multiply_({a_[rows_.row_of(a)], a_.stride, 1, transposed_.data + keys.begin, transposed_.stride,
               pairs(width_), out.from(0, keys.begin), alpha, false},
              rows, keys.size());
  }

 private:
  Slice pairs_of(const Slice& x, int64_t keys) {
    if (holds_pairs(x) && width_ % (int64_t{2} * kWidth) == 0) {
      return as_pairs(x);
    }
    pair_columns(readable_.copy(x, keys), keys, width_, x_);
    return x_.slice();
  }

  int64_t width_;
  Multiplier multiply_;
  ReadableRows<float> readable_;
  Scratch<float> x_, transposed_, a_;
  Matrix<float> rows_;
};

template <class Multiplier>
class PairWeightedSums final : public WeightedSums<float> {
 public:
  explicit PairWeightedSums(const ProductShape& shape)
      : width_(shape.width),
        multiply_(shape),
        readable_(shape.keys, shape.width),
        x_(pairs(shape.keys), shape.width),
        weights_(shape.rows, pairs(shape.keys)) {}

  void load(const Slice& x, int64_t keys) override {
    const Slice rows = readable_(x, keys);
    visit_element<float>(rows.dtype, [&]<class Element>(Element) {
      pair_rows(rows.as<Element>(), rows.row_stride, keys, width_, x_);
    });
  }

  void add(Matrix<float> weights, int64_t rows, Range keys, float alpha,
           Matrix<float> out) override {
    pair_columns(weights.from(0, keys.begin), rows, keys.size(), weights_);
    multiply_({weights_.data, weights_.stride, 1, x_[keys.begin / 2], x_.stride, pairs(keys.size()),
               out, alpha, true},
              rows, width_);
  }

 private:
  int64_t width_;
  Multiplier multiply_;
  ReadableRows<float> readable_;
  Scratch<float> x_, weights_;
};

template <class Multiplier>
class PairKeySums final : public KeySums<float> {
 public:
  explicit PairKeySums(const ProductShape& shape)
      : width_(shape.width),
        multiply_(shape),
        weights_(pairs(shape.rows), shape.keys),
        b_(pairs(shape.rows), shape.width) {}

  void add(Matrix<float> weights, Matrix<float> b, int64_t rows, Range keys, float alpha,
           Matrix<float> out) override {
    pair_rows(weights.data + keys.begin, weights.stride, rows, keys.size(), weights_);
    pair_rows(b.data, b.stride, rows, width_, b_);
    multiply_({weights_.data, 1, weights_.stride, b_.data, b_.stride, pairs(rows),
               out.from(keys.begin), alpha, true},
              keys.size(), width_);
  }

 private:
  int64_t width_;
  Multiplier multiply_;
  Scratch<float> weights_, b_;
};

}  // namespace attnops::cpu::ATTNOPS_ISA

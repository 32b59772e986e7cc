#pragma once

// Scores in 8 bits. With the means m of a block's queries and n of a tile's keys,
//
//     q . k = (q - m) . (k - n) + m . (k - n) + q . n
//
// Only the first term is quantized, so a large mean costs no accuracy. Both of its vectors are
// rotated first, which spreads an outlying channel over 16 and leaves their product as it is.

#include <cmath>

#include "cpu/kernels/engines/products.h"
#include "cpu/kernels/engines/quads.h"
#include "cpu/kernels/vectors/row_loops.h"

namespace attnops::cpu::ATTNOPS_ISA {

constexpr int kRotated = 16;

/// A Hadamard transform. It multiplies every dot product by kRotated.
ATTNOPS_INLINE void rotate(Floats (&channels)[kRotated]) {
  ATTNOPS_UNROLL
  for (int half = 1; half < kRotated; half *= 2) {
    ATTNOPS_UNROLL
    for (int n = 0; n < kRotated; ++n) {
      if ((n & half) == 0) {
        const Floats low = channels[n];
        channels[n] = low + channels[n + half];
        channels[n + half] = low - channels[n + half];
      }
    }
  }
}

/// Typical of some numbers, unless one stands far above the others. It keeps NaN.
class Level {
 public:
  void add(Floats numbers) {
    sums_ += numbers;
    most_ = maximum(most_, numbers);
  }
  float of(int64_t count) const {
    return std::max(reduce(sums_, Add{}) / static_cast<float>(count), reduce(most_, Maximum{}) / 2);
  }

 private:
  Floats sums_{}, most_{};
};

/// Queries or keys, less their mean and rotated, with a column for each.
class QuantizedVectors {
 public:
  QuantizedVectors(int64_t capacity, int64_t width)
      : width_(width),
        channels_(core::round_up(width, kRotated)),
        readable_(capacity, width),
        strip_(channels_, kWidth),
        rotated_(channels_, kWidth),
        quads(channels_ / 4, capacity),
        mean(1, channels_),
        steps(1, capacity),
        terms(1, capacity),
        offsets(1, capacity) {
    clear<float>(strip_, channels_);
    clear<float>(mean, 1);
  }

  /// Leaves raised bytes.
  void load_queries(const Slice& x, int64_t count) { quantize<false>(x, count, nullptr, 0); }

  /// Leaves signed bytes, and fills `terms` and `offsets`.
  void load_keys(const Slice& x, int64_t count, const QuantizedVectors& queries, float alpha) {
    quantize<true>(x, count, queries.mean.data, alpha);
  }

  int64_t depth() const { return channels_ / 4; }

 private:
  /// Any vector would do in its place, so a sample serves. It avoids the first key, often a sink.
  void find_mean(const Slice& x, int64_t count) {
    const int64_t stride = std::max<int64_t>(1, count / 32);
    const auto share = 1 / static_cast<float>(core::ceil_div(count, stride));
    visit_element<float>(x.dtype, [&]<class Element>(Element) {
      for (int64_t column = 0; column < width_; column += kWidth) {
        Floats sum{};
        for (int64_t row = count - 1; row >= 0; row -= stride) {
          sum += load_as<float>(x.as<Element>() + row * x.row_stride + column);
        }
        store(mean.data + column, sum * share);
      }
    });
  }

  template <bool AreKeys>
  void quantize(const Slice& given, int64_t count, const float* other_mean, float alpha) {
    // Its square is a normal number.
    constexpr float kLeastLargest = 1e-15F;
    const Slice x = readable_(given, count);
    find_mean(x, count);
    Level norms, step_sizes;
    for (int64_t first = 0; first < count; first += kWidth) {
      read_transposed<float>(x.from(first), std::min<int64_t>(kWidth, count - first), width_,
                             strip_);
      // Four of each, so that no step waits for the one before it.
      Floats largest[4] = {}, squares[4] = {}, dots[4] = {};
      for (int64_t channel = 0; channel < channels_; channel += kRotated) {
        Floats run[kRotated];
        ATTNOPS_UNROLL
        for (int n = 0; n < kRotated; ++n) {
          run[n] = load(strip_[channel + n]) - mean.data[channel + n];
          if constexpr (AreKeys) {
            dots[n % 4] = multiply_add(run[n], splat(other_mean[channel + n]), dots[n % 4]);
          }
        }
        rotate(run);
        ATTNOPS_UNROLL
        for (int n = 0; n < kRotated; ++n) {
          store(rotated_[channel + n], run[n]);
          largest[n % 4] = maximum(largest[n % 4], magnitudes(run[n]));
          squares[n % 4] = multiply_add(run[n], run[n], squares[n % 4]);
        }
      }
      const Floats top = maximum(maximum(maximum(largest[0], largest[1]), splat(kLeastLargest)),
                                 maximum(largest[2], largest[3]));
      const Floats step = top / 127;
      const Floats factor = 127 / top;
      const auto is_real = lane_numbers<float>() < static_cast<float>(count - first);
      norms.add(is_real ? squares[0] + squares[1] + squares[2] + squares[3] : Floats{});
      step_sizes.add(is_real ? step * step : Floats{});
      store(steps.data + first, step);

      Ints raised{};
      for (int64_t quad = 0; quad < depth(); ++quad) {
        Quads bytes = to_quads([&](int n) {
          return multiply_add(load(rotated_[4 * quad + n]), factor, splat(kRaiseAndRound));
        });
        if constexpr (AreKeys) {
          bytes ^= kRaises;
          raised = QuadStep{}(splat(kRaises), bytes, raised);
        }
        store(quads[quad] + first, bytes);
      }
      if constexpr (AreKeys) {
        store(offsets.data + first, -raised);
        store(terms.data + first, (dots[0] + dots[1] + dots[2] + dots[3]) * alpha);
      }
    }
    squared_norm = norms.of(count);
    squared_step = step_sizes.of(count);
  }

  int64_t width_, channels_;
  ReadableRows<float> readable_;
  Scratch<float> strip_, rotated_;

 public:
  Scratch<int32_t> quads;  // of four neighbouring channels
  Scratch<float> mean;
  Scratch<float> steps;      // what a byte of 1 stands for
  Scratch<float> terms;      // alpha * m . (k - n)
  Scratch<int32_t> offsets;  // what takes the raise of a query's bytes out of a product again
  float squared_norm = 0, squared_step = 0;  // as Levels
};

/// Each array starts at the product's first row or key.
struct ScoreProduct : QuadOperands {
  const int32_t* key_offsets;
  const float *key_steps, *key_terms, *row_steps, *row_terms;
  Matrix<float> c;

  ATTNOPS_INLINE Ints start(int64_t column) const { return load(key_offsets + column); }

  template <int Rows, int Vectors>
  ATTNOPS_INLINE void finish(const Ints (&sums)[Rows][Vectors], int64_t row, int64_t column) const {
    const ScoreProduct own = *this;  // which no store can change
    ATTNOPS_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const int64_t key = column + v * kWidth;
      const Floats step = load(own.key_steps + key);
      const Floats term = load(own.key_terms + key);
      float* target = own.c[row] + key;
      ATTNOPS_UNROLL
      for (int r = 0; r < Rows; ++r, target += own.c.stride) {
        asm("" : "+r"(target));  // as in Product
        store(target, multiply_add(to_floats(sums[r][v]) * step, splat(own.row_steps[row + r]),
                                   term + own.row_terms[row + r]));
      }
    }
  }
};

template <Products<float> (*Exact)()>
class Int8DotProducts final : public DotProducts<float> {
 public:
  explicit Int8DotProducts(const ProductShape& shape)
      : shape_(shape),
        queries_(shape.block_rows, shape.width),
        keys_(shape.keys, shape.width),
        row_terms_(1, shape.rows) {}

  void load_rows(Matrix<float> a, int64_t rows, float alpha) override {
    rows_ = a;
    alpha_ = alpha;
    rows_to_load_for_exact_ = rows;
    if (rows > 0) {
      queries_.load_queries(a.slice(), rows);
      scale_row(queries_.steps.data, rows, alpha / kRotated);
    }
  }

  void load(const Slice& x, int64_t keys) override {
    keys_.load_keys(x, keys, queries_, alpha_);
    // Rounding to a step has a variance of a twelfth of its square. The means' terms are rounded
    // too, and cancel if a hidden giant has moved the keys' mean. NaN or infinity gives NaN here.
    const float* mean = queries_.mean.data;
    const float of_means = reduce(dot_lanes(mean, mean, shape_.width), Add{}) * kRotated * 0x1p-46F;
    const float variance = queries_.squared_norm * keys_.squared_step / 12 +
                           keys_.squared_norm * (queries_.squared_step / 12 + of_means);
    is_quantized_ = std::abs(alpha_) / kRotated * std::sqrt(variance) <= kMostScoreError;
    if (!is_quantized_) {
      if (!exact_) {
        exact_ = Exact().dot_products(shape_);
      }
      if (rows_to_load_for_exact_ > 0) {
        exact_->load_rows(rows_, std::exchange(rows_to_load_for_exact_, 0), alpha_);
      }
      exact_->load(x, keys);
    }
  }

  void compute(Matrix<float> a, int64_t rows, Range keys, float alpha, Matrix<float> out) override {
    if (!is_quantized_) {
      exact_->compute(a, rows, keys, alpha, out);
      return;
    }
    for (int64_t first = 0; first < rows; first += kWidth) {
      const Floats dots =
          row_dots<float>(a.from(first), {keys_.mean.data, 0},
                          std::min<int64_t>(kWidth, rows - first), {0, shape_.width});
      store(row_terms_.data + first, dots * alpha);
    }
    const int64_t row = rows_.row_of(a);
    const ScoreProduct product{{queries_.quads.data + row, 1, queries_.quads.stride,
                                keys_.quads.data + keys.begin, keys_.quads.stride, keys_.depth()},
                               keys_.offsets.data + keys.begin,
                               keys_.steps.data + keys.begin,
                               keys_.terms.data + keys.begin,
                               queries_.steps.data + row,
                               row_terms_.data,
                               out.from(0, keys.begin)};
    multiply<QuadStep, int32_t>(product, rows, keys.size(), *shape_.lookahead);
  }

 private:
  /// An error in a score is about that much relative error in the output.
  static constexpr float kMostScoreError = 0.022F;

  ProductShape shape_;
  QuantizedVectors queries_, keys_;
  Scratch<float> row_terms_;  // alpha * q . n
  Matrix<float> rows_;
  float alpha_ = 0;
  bool is_quantized_ = false;
  std::unique_ptr<DotProducts<float>> exact_;
  int64_t rows_to_load_for_exact_ = 0;
};

}  // namespace attnops::cpu::ATTNOPS_ISA

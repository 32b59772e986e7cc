#pragma once

// Weighted sums in 8 bits. Each value is divided by its size, which is its L2 norm, and its weights
// are multiplied by that. So a weight is rounded relative to what it adds, even beside a sink,
// whose weight is large and whose value is small. Each column then has a step of its own.

#include <cmath>

#include "cpu/kernels/engines/products.h"
#include "cpu/kernels/engines/quads.h"
#include "cpu/kernels/vectors/row_loops.h"

namespace attnops::cpu::ATTNOPS_ISA {

struct SumProduct : QuadOperands {
  const float *row_steps, *column_steps;
  Matrix<float> c;

  ATTNOPS_INLINE static Ints start(int64_t /*column*/) { return Ints{}; }

  template <int Rows, int Vectors>
  ATTNOPS_INLINE void finish(const Ints (&sums)[Rows][Vectors], int64_t row, int64_t column) const {
    const SumProduct own = *this;  // which no store can change
    ATTNOPS_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Floats step = load(own.column_steps + column + v * kWidth);
      float* target = own.c[row] + column + v * kWidth;
      ATTNOPS_UNROLL
      for (int r = 0; r < Rows; ++r, target += own.c.stride) {
        asm("" : "+r"(target));  // as in Product
        store(target, multiply_add(to_floats(sums[r][v]) * step, splat(own.row_steps[row + r]),
                                   load(target)));
      }
    }
  }
};

class QuantizedValues {
 public:
  explicit QuantizedValues(const ProductShape& shape)
      : shape_(shape),
        readable_(shape.keys, shape.width),
        sizes_(1, core::round_up(shape.keys, kGroup)),
        inverse_sizes_(1, core::round_up(shape.keys, kGroup)),
        column_steps_(1, shape.width),
        row_steps_(1, shape.rows),
        x_(core::round_up(shape.keys, kGroup) / 4, shape.width),
        weights_(shape.rows, kRun / 4) {}

  /// False if 8 bits would not hold them well.
  bool quantize(const Slice& given, int64_t keys) {
    bool fits = false;
    const Slice x = readable_(given, keys);
    visit_element<float>(x.dtype, [&]<class Element>(Element) {
      // The last key stands in for those that fill up its group, whose weights are 0.
      const auto at = [first = x.as<Element>(), stride = x.row_stride, keys](int64_t key,
                                                                             int64_t column) {
        return load_as<float>(first + std::min(key, keys - 1) * stride + column);
      };
      fits = find_sizes(at, keys);
      for (int64_t column = 0; fits && column < shape_.width; column += kWidth) {
        quantize_values(at, keys, column);
      }
    });
    // Rounding to a step has a variance of a twelfth of its square.
    const float* steps = column_steps_.data;
    return fits && reduce(dot_lanes(steps, steps, shape_.width), Add{}) / 12 <=
                       kMostValueError * kMostValueError;
  }

  /// As WeightedSums::add, for weights that are not negative.
  void add(Matrix<float> weights, int64_t rows, Range keys, float alpha, Matrix<float> out) {
    const Range vectors{keys.begin, padded<float>(keys.end)};
    for (int64_t first = core::round_down(keys.begin, kGroup); first < keys.end; first += kRun) {
      const Range run = vectors.shifted(-first).within({0, kRun});
      run.size() == kRun ? quantize_weights<true>(weights, rows, first, run, alpha)
                         : quantize_weights<false>(weights, rows, first, run, alpha);
      const SumProduct product{{weights_.data, weights_.stride, 1, x_[first / 4], x_.stride,
                                core::round_up(run.end, kGroup) / 4},
                               row_steps_.data,
                               column_steps_.data,
                               out};
      multiply<QuadStep, int32_t>(product, rows, shape_.width, *shape_.lookahead);
    }
  }

 private:
  /// A quad holds one key from each of four neighbouring vectors, so packing moves no lane.
  static constexpr int kGroup = 4 * kWidth;
  /// The keys whose weights share a step. Under one dominant key, the error of the others is up to
  /// sqrt(kRun / 4) / 255 of its term.
  static constexpr int kRun = 128;
  /// Relative to a value's size. Heavy tails in many columns would pass it.
  static constexpr float kMostValueError = 0.012F;

  /// False if a value is not finite, or a size is too extreme to be multiplied by a weight.
  template <class At>
  bool find_sizes(const At& at, int64_t keys) {
    // As integers, NaN is the largest square.
    const auto larger = [](Words a, Words b) { return a > b ? a : b; };
    Words most{};
    for (int64_t first = 0; first < core::round_up(keys, kGroup); first += kWidth) {
      Floats lanes[kWidth] = {};
      for (int64_t column = 0; column < shape_.width; column += kWidth) {
        ATTNOPS_UNROLL
        for (int n = 0; n < kWidth; ++n) {
          const Floats part = at(first + n, column);
          lanes[n] = multiply_add(part, part, lanes[n]);
        }
      }
      const Floats squares = reduce_each<float>(lanes, Add{});
      most = larger(most, std::bit_cast<Words>(squares));
      float* sizes = sizes_.data + first;
      store(sizes, maximum(squares, splat(1e-36F)));
      for (int n = 0; n < kWidth; ++n) {
        sizes[n] = std::sqrt(sizes[n]);
      }
      store(inverse_sizes_.data + first, 1 / load(sizes));
    }
    const auto largest = std::bit_cast<float>(reduce(most, larger));
    return largest > 1e-20F && largest < 1e36F;
  }

  template <class At>
  void quantize_values(const At& at, int64_t keys, int64_t column) {
    const auto unit = [&, inverses = inverse_sizes_.data](int64_t key) {
      return at(key, column) * inverses[key];
    };
    Floats largest[4] = {splat(1e-20F)};
    for (int64_t key = 0; key < keys; key += 4) {
      ATTNOPS_UNROLL
      for (int n = 0; n < 4; ++n) {
        largest[n] = maximum(largest[n], magnitudes(unit(key + n)));
      }
    }
    const Floats top = maximum(maximum(largest[0], largest[1]), maximum(largest[2], largest[3]));
    store(column_steps_.data + column, top / 127);
    const Floats factor = 127 / top;
    const Matrix<int32_t> quads = x_.from(0, column);
    for (int64_t first = 0; first < keys; first += kGroup) {
      for (int lane = 0; lane < kWidth; ++lane) {
        const Quads raised = to_quads([&](int n) {
          return multiply_add(unit(first + n * kWidth + lane), factor, splat(kRaiseAndRound));
        });
        store(quads[first / 4 + lane], raised ^ kRaises);
      }
    }
  }

  /// `run` counts from `first`. The keys of a group round up at thresholds of their own, spread
  /// evenly from 0 to 1. Rounded to nearest, many small weights would all be lost.
  template <bool IsWhole>
  void quantize_weights(Matrix<float> weights, int64_t rows, int64_t first, Range run,
                        float alpha) {
    const float* sizes = sizes_.data + first;
    const auto term = [=](int64_t row, int64_t key) __attribute__((always_inline)) {
      const bool is_seen = IsWhole || (key >= run.begin && key < run.end);
      return is_seen ? load(weights[row] + first + key) * load(sizes + key) : Floats{};
    };
    const Matrix<int32_t> quads = weights_;
    const int64_t end = IsWhole ? kRun : run.end;
    for (int64_t top = 0; top < rows; top += kWidth) {
      const int64_t count = std::min<int64_t>(kWidth, rows - top);
      const Floats largest =
          reduce_rows(count, IsWhole ? Range{0, kRun} : run, 1e-36F, Maximum{},
                      [=](int64_t r, int64_t key) { return term(top + r, key); });
      store(row_steps_.data + top, largest * (alpha / 255));
      float factors[kWidth];
      store(factors, 255 / largest);
      for (int64_t r = 0; r < count; ++r) {
        const Floats factor = splat(factors[r]);
        for (int64_t key = 0; key < end; key += kGroup) {
          store(quads[top + r] + key / 4, to_quads([&](int64_t n) {
                  return multiply_add(term(top + r, key + n * kWidth), factor,
                                      load(&kDither[n * kWidth]));
                }));
        }
      }
    }
  }

  /// An odd multiplier visits every threshold once, and keeps neighbours far apart.
  static constexpr auto kDither = [] {
    std::array<float, kGroup> dither{};
    for (int key = 0; key < kGroup; ++key) {
      dither[key] = (static_cast<float>(key * 39 % kGroup) + 0.5F) / kGroup;
    }
    return dither;
  }();

  ProductShape shape_;
  ReadableRows<float> readable_;
  Scratch<float> sizes_, inverse_sizes_, column_steps_, row_steps_;
  Scratch<int32_t> x_, weights_;
};

template <Products<float> (*Exact)()>
class Int8WeightedSums final : public WeightedSums<float> {
 public:
  explicit Int8WeightedSums(const ProductShape& shape) : shape_(shape), values_(shape) {}

  void load(const Slice& x, int64_t keys) override {
    is_quantized_ = values_.quantize(x, keys);
    if (!is_quantized_) {
      if (!exact_) {
        exact_ = Exact().weighted_sums(shape_);
      }
      exact_->load(x, keys);
    }
  }

  void add(Matrix<float> weights, int64_t rows, Range keys, float alpha,
           Matrix<float> out) override {
    is_quantized_ ? values_.add(weights, rows, keys, alpha, out)
                  : exact_->add(weights, rows, keys, alpha, out);
  }

 private:
  ProductShape shape_;
  QuantizedValues values_;
  bool is_quantized_ = false;
  std::unique_ptr<WeightedSums<float>> exact_;
};

}  // namespace attnops::cpu::ATTNOPS_ISA

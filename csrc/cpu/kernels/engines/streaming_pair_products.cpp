// The streaming engine on pairs of bfloat16, which need no conversion to float.
#include "cpu/kernels/engines/pair_products.h"
#include "cpu/kernels/engines/streaming_dots.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

ProductShape in_pairs(ProductShape shape) {
  shape.width = pairs(shape.width);
  return shape;
}

class StreamingPairDots final : public DotProducts<float> {
 public:
  explicit StreamingPairDots(const ProductShape& shape)
      : shape_(shape),
        dots_(in_pairs(shape)),
        readable_(shape.keys, shape.width),
        a_(shape.block_rows, pairs(shape.width)) {}

  void load_rows(Matrix<float> a, int64_t rows, float /*alpha*/) override {
    rows_ = a;
    pair_columns(a, rows, shape_.width, a_);
  }

  void load(const Slice& x, int64_t keys) override { dots_.load(pairs_of(x, keys), keys); }

  void compute(Matrix<float> a, int64_t rows, Range keys, float alpha, Matrix<float> out) override {
    dots_.compute(a_.from(rows_.row_of(a)), rows, keys, alpha, out);
  }

 private:
  Slice pairs_of(const Slice& x, int64_t keys) {
    const int64_t width = shape_.width;
    if (holds_pairs(x) && width % 2 == 0) {
      return as_pairs(x);
    }
    if (x.dtype == core::DType::BFloat16 && is_transposed(x, width) && keys % kWidth == 0) {
      if (transposed_.data == nullptr) {
        transposed_ = Scratch<float>(pairs(width), shape_.keys);
      }
      pair_rows(x.as<BFloat16>(), x.column_stride, width, keys, transposed_);
      return transposed(transposed_.slice());
    }
    if (copy_.data == nullptr) {
      copy_ = Scratch<float>(shape_.keys, pairs(width));
    }
    pair_columns(readable_.copy(x, keys), keys, width, copy_);
    return copy_.slice();
  }

  ProductShape shape_;
  StreamingDotProducts<float, PairStep> dots_;
  ReadableRows<float> readable_;
  Scratch<float> a_, copy_, transposed_;
  Matrix<float> rows_;
};

/// A run of keys, and their weights in pairs.
struct PairedRun {
  Matrix<float> weights;
  const uint16_t* x;
  int64_t stride, keys, ahead;
  float alpha;
  Matrix<float> out;
};

constexpr int64_t kRunKeys = 64;
constexpr int kHalves = 2 * kWidth;

/// Adds to `Vectors` vectors of halves from `column` on. Only `last` columns of the last are real.
template <int Rows, int Vectors, bool IsRagged>
ATTNOPS_INLINE void add_pairs(const PairedRun& run, int64_t row, int64_t column, int64_t last) {
  Floats sums[Rows][Vectors][2] = {};
  const auto read = [&](const uint16_t* key, int v) __attribute__((always_inline)) {
    fetch_ahead(key, v * kHalves + run.ahead);
    uint16_t halves[kHalves];
    if (IsRagged && v == Vectors - 1) {
      copy_first<sizeof halves>(halves, key + v * kHalves, last, true);
      return load(halves);
    }
    return load(key + v * kHalves);
  };
  // Pairing within groups of lanes takes one instruction. The columns are sorted at the end.
  const auto add = [&](int64_t pair, bool has_second) __attribute__((always_inline)) {
    const uint16_t* key = run.x + 2 * pair * run.stride + column;
    ATTNOPS_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Halves first = read(key, v);
      const Halves second = has_second ? read(key + run.stride, v) : Halves{};
      const auto low = std::bit_cast<Pairs>(zip<1, kGroupLanes<uint16_t>, 0>(first, second));
      const auto high = std::bit_cast<Pairs>(zip<1, kGroupLanes<uint16_t>, 1>(first, second));
      ATTNOPS_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const Pairs weights = splat(run.weights[row + r][pair]);
        sums[r][v][0] = PairStep{}(weights, low, sums[r][v][0]);
        sums[r][v][1] = PairStep{}(weights, high, sums[r][v][1]);
      }
    }
  };
  for (int64_t pair = 0; pair < run.keys / 2; ++pair) {
    add(pair, true);
  }
  if (run.keys % 2 != 0) {
    add(run.keys / 2, false);
  }
  ATTNOPS_UNROLL
  for (int n = 0; n < Rows * Vectors; ++n) {
    const Floats low = sums[n / Vectors][n % Vectors][0];
    const Floats high = sums[n / Vectors][n % Vectors][1];
    Floats front = low, back = high;
    if constexpr (kWidth > kGroupLanes<float>) {
      front = zip<kGroupLanes<float>, kWidth, 0>(low, high);
      back = zip<kGroupLanes<float>, kWidth, 1>(low, high);
    }
    float* target = run.out[row + n / Vectors] + column + n % Vectors * kHalves;
    store(target, multiply_add(front, splat(run.alpha), load(target)));
    if (!IsRagged || n % Vectors < Vectors - 1 || last > kWidth) {
      store(target + kWidth, multiply_add(back, splat(run.alpha), load(target + kWidth)));
    }
  }
}

/// Covers `columns` with as few passes over the keys as the registers allow.
template <int Rows, int Vectors>
void add_pairs_across(const PairedRun& run, int64_t row, Range columns) {
  for (; columns.size() >= Vectors * kHalves; columns.begin += Vectors * kHalves) {
    add_pairs<Rows, Vectors, false>(run, row, columns.begin, kHalves);
  }
  if (columns.size() > (Vectors - 1) * kHalves) {
    add_pairs<Rows, Vectors, true>(run, row, columns.begin, columns.size() % kHalves);
  } else if constexpr (Vectors > 1) {
    add_pairs_across<Rows, Vectors - 1>(run, row, columns);
  }
}

class StreamingPairSums final : public WeightedSums<float> {
 public:
  explicit StreamingPairSums(const ProductShape& shape)
      : shape_(shape),
        weights_(shape.rows, pairs(shape.keys)),
        readable_(shape.keys, shape.width) {}

  void load(const Slice& x, int64_t keys) override {
    x_ = x;
    if (!shape_.keeps_bits && streams_by_columns(x, shape_.width, shape_.rows)) {
      if (!by_columns_) {
        by_columns_ = streaming_products<float>().weighted_sums(shape_);
      }
      by_columns_->load(x, keys);
      return;
    }
    by_columns_.reset();
    if (x.dtype == core::DType::BFloat16 && x.column_stride == 1) {
      return;
    }
    if (copy_.data == nullptr) {
      copy_ = Scratch<uint16_t>(shape_.keys, shape_.width);
    }
    x_ = {reinterpret_cast<std::byte*>(copy_.data), core::DType::BFloat16, copy_.stride, 1};
    write_rows(readable_.copy(x, keys), keys, shape_.width, x_);
  }

  void add(Matrix<float> weights, int64_t rows, Range keys, float alpha,
           Matrix<float> out) override {
    if (by_columns_) {
      by_columns_->add(weights, rows, keys, alpha, out);
      return;
    }
    pair_columns(weights.from(0, keys.begin), rows, keys.size(), weights_);
    const int64_t ahead = distance_ahead<uint16_t>(x_, shape_.width);
    for (int64_t first = 0; first < keys.size(); first += kRunKeys) {
      PairedRun run{weights_.from(0, first / 2),
                    x_.from(keys.begin + first).as<uint16_t>(),
                    x_.row_stride,
                    std::min(kRunKeys, keys.size() - first),
                    ahead,
                    alpha,
                    out};
      shape_.lookahead->fetch(run.keys * shape_.width * sizeof(uint16_t));
      for_each_row_group<4>({0, rows}, [&](int64_t row, auto count) {
        add_pairs_across<count(), count() == 4 ? 2 : 4>(run, row, {0, shape_.width});
        run.ahead = 0;
      });
    }
  }

 private:
  ProductShape shape_;
  Scratch<float> weights_;
  Slice x_;
  ReadableRows<float> readable_;
  Scratch<uint16_t> copy_;
  std::unique_ptr<WeightedSums<float>> by_columns_;  // in float, which needs no copy
};

}  // namespace

Products<float> streaming_pair_products(bool for_backward) {
  return {.dot_products = create<DotProducts<float>, StreamingPairDots>,
          .weighted_sums = for_backward ? streaming_products<float>().weighted_sums
                                        : create<WeightedSums<float>, StreamingPairSums>,
          .key_sums = packed_products<float>().key_sums,
          .fetches_dense_rows = true};
}

}  // namespace attnops::cpu::ATTNOPS_ISA

// score = sum over d of w[d] * tanh(q[d] + k[d]).
//
// The factored form, tanh(q + k) = 1 - 2 / (1 + exp(2q) * exp(2k)), takes the exponentials out of
// the inner loop. It serves wherever they stay finite and its absolute error of about eps per term
// is harmless. Other tiles take the plain form.
#include "cpu/kernels/scores/scorer.h"
#include "cpu/kernels/vectors/exponential.h"
#include "cpu/kernels/vectors/shuffle.h"
#include "cpu/kernels/vectors/transfer.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

constexpr double kMaxFactoredInput = 40;       // exp(2x) is a normal float
constexpr double kMaxFactoredWeightNorm = 32;  // of scale * w; the error is about that many eps
constexpr double kMaxDenominator = 1e18;       // the product of two is a finite float

/// Whether all of the matrix suits the factored form. NaN does not.
template <class T>
bool is_moderate(Matrix<T> matrix, int64_t rows, int64_t width) {
  Vec<T> outliers{};
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < width; column += kLanes<T>) {
      const Vec<T> x = load(matrix[row] + column);
      outliers =
          x * x <= static_cast<T>(kMaxFactoredInput * kMaxFactoredInput) ? outliers : splat(T{1});
    }
  }
  return reduce(outliers, Add{}) == 0;
}

template <class T>
void exponentiate_doubled(Matrix<T> source, int64_t rows, int64_t width, Matrix<T> target) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < width; column += kLanes<T>) {
      store(target[row] + column, exponential(load(source[row] + column) * 2));
    }
  }
}

/// Calls visit(first, vector count as a constant) for strips of Most, Most / 2, ... 1 vectors.
template <class T, int Most, class Visit>
ATTNOPS_INLINE void for_each_strip(Range range, const Visit& visit) {
  for (; padded<T>(range.size()) >= Most * kLanes<T>; range.begin += Most * kLanes<T>) {
    visit(range.begin, std::integral_constant<int, Most>());
  }
  if constexpr (Most > 1) {
    for_each_strip<T, Most / 2>(range, visit);
  }
}

/// One query against Vectors vectors of keys. Two terms share each division:
/// w0 tanh0 + w1 tanh1 = (w0 + w1) - 2 (w0 b + w1 a) / (a b), for the denominators a and b. The
/// constant goes in pair by pair, or else the running sum would dwarf the score.
template <int Vectors, bool Factored, class T>
ATTNOPS_INLINE void score_strip(const T* query, const T* weight, Matrix<T> keys, int64_t width,
                                T scale, T* scores) {
  const Vec<T> one = splat(T{1});
  const Vec<T> limit = splat(static_cast<T>(kMaxDenominator));
  Vec<T> sums[Vectors] = {};
  for (int64_t d = 0; d < width; d += 2) {
    const Vec<T> q0 = splat(query[d]);
    const Vec<T> q1 = splat(query[d + 1]);
    const Vec<T> w0 = splat(weight[d]);
    const Vec<T> w1 = splat(weight[d + 1]);
    const Vec<T> mean_weight = (w0 + w1) * T{0.5};
    ATTNOPS_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec<T> k0 = load(keys[d] + v * kLanes<T>);
      const Vec<T> k1 = load(keys[d + 1] + v * kLanes<T>);
      if constexpr (Factored) {
        const Vec<T> a = minimum(multiply_add(q0, k0, one), limit);
        const Vec<T> b = minimum(multiply_add(q1, k1, one), limit);
        sums[v] += mean_weight - multiply_add(w0, b, w1 * a) / (a * b);
      } else {
        sums[v] += multiply_add(w0, hyperbolic_tangent(q0 + k0), w1 * hyperbolic_tangent(q1 + k1));
      }
    }
  }
  ATTNOPS_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    store(scores + v * kLanes<T>, sums[v] * (Factored ? 2 * scale : scale));
  }
}

/// The operands of one query's gradients, from some column on. Lanes run along the depth.
template <class T>
struct GradientStrip {
  const T* query;
  const T* weight;
  Matrix<T> keys;
  const T* score_gradient;
  T* query_gradient;
  Matrix<T> key_gradient;
  T* weight_gradient;
};

template <int Vectors, bool Factored, class T>
ATTNOPS_INLINE void gradient_strip(const GradientStrip<T>& strip, int64_t column, Range keys,
                                   T scale) {
  const Vec<T> one = splat(T{1});
  const Matrix<T> key_rows = strip.keys.from(0, column);
  const Matrix<T> key_gradient = strip.key_gradient.from(0, column);
  Vec<T> query[Vectors];
  Vec<T> weight[Vectors];
  Vec<T> query_sums[Vectors] = {};
  Vec<T> weight_sums[Vectors] = {};
  ATTNOPS_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    query[v] = load(strip.query + column + v * kLanes<T>);
    weight[v] = load(strip.weight + column + v * kLanes<T>) * scale;
  }
  for (int64_t key = keys.begin; key < keys.end; ++key) {
    const Vec<T> gradient = splat(strip.score_gradient[key]);
    ATTNOPS_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec<T> k = load(key_rows[key] + v * kLanes<T>);
      Vec<T> tanh;
      Vec<T> slope;
      if constexpr (Factored) {
        // Near 1 and -1, 1 - tanh^2 would be little but this form's rounding.
        const Vec<T> power = minimum(query[v] * k, splat(static_cast<T>(kMaxDenominator)));
        const Vec<T> share = 2 / (power + one);
        tanh = one - share;
        slope = power * share * share;
      } else {
        const auto both = tanh_and_slope(query[v] + k);
        tanh = both.tanh;
        slope = both.slope;
      }
      const Vec<T> inner = gradient * slope;
      weight_sums[v] = multiply_add(gradient, tanh, weight_sums[v]);
      query_sums[v] += inner;
      T* target = key_gradient[key] + v * kLanes<T>;
      store(target, multiply_add(inner, weight[v], load(target)));
    }
  }
  ATTNOPS_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    T* target = strip.query_gradient + column + v * kLanes<T>;
    store(target, multiply_add(query_sums[v], weight[v], load(target)));
    store(strip.weight_gradient + column + v * kLanes<T>, weight_sums[v] * scale);
  }
}

template <class T>
class AdditiveScorer final : public Scorer<T> {
 public:
  explicit AdditiveScorer(const Setup<T>& setup)
      : problem_(setup.problem),
        width_(problem_.depth),
        scale_(static_cast<T>(problem_.scale)),
        weights_(problem_.score_weight.head_stride == 0 ? 1 : problem_.group, width_),
        query_factors_(setup.tiling.block_rows, width_),
        keys_(setup.tiling.tile_keys, width_),
        transposed_keys_(padded<T>(width_), setup.tiling.tile_keys),
        row_scratch_(2, width_) {
    clear<T>(row_scratch_, 2);
  }

  void load_queries(Matrix<T> queries, std::span<const Row> rows) override {
    queries_ = queries;
    rows_ = rows;
    if (rows.empty()) {
      return;
    }
    queries_factor_ = load_weights() && is_moderate(queries, std::ssize(rows), width_);
    if (queries_factor_) {
      exponentiate_doubled<T>(queries, std::ssize(rows), width_, query_factors_);
    }
  }

  void load_keys(const Slice& keys, int64_t count) override {
    read_rows<T>(keys, count, width_, keys_);
    factored_ = queries_factor_ && is_moderate<T>(keys_, count, width_);
    if (factored_) {
      exponentiate_doubled<T>(keys_, count, width_, keys_);
    }
    read_transposed<T>(keys_.slice(), count, padded<T>(width_), transposed_keys_);
  }

  void compute(Range rows, Range keys, Matrix<T> scores) override {
    for_each_strip<T, 4>(keys, [&](int64_t key, auto vectors) {
      const Matrix<T> strip = transposed_keys_.from(0, key);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        T* target = scores[row - rows.begin] + key;
        if (factored_) {
          score_strip<vectors(), true>(query_of(row), weight_of(row), strip, width_, scale_,
                                       target);
        } else {
          score_strip<vectors(), false>(query_of(row), weight_of(row), strip, width_, scale_,
                                        target);
        }
      }
    });
  }

  void add_gradients(Range rows, Range keys, Matrix<T> score_gradient,
                     const ScoreGradients<T>& targets) override {
    // Gradients that nobody wants go to a spare row: they cost little beside the division.
    const Matrix<T> spare{row_scratch_[0], 0};
    T* weight_gradient = row_scratch_[1];
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const GradientStrip<T> strip{
          query_of(row),
          weight_of(row),
          keys_,
          score_gradient[row - rows.begin],
          (targets.query.data != nullptr ? targets.query : spare)[row - rows.begin],
          targets.key.data != nullptr ? targets.key : spare,
          weight_gradient};
      for_each_strip<T, 2>({0, width_}, [&](int64_t column, auto vectors) {
        factored_ ? gradient_strip<vectors(), true>(strip, column, keys, scale_)
                  : gradient_strip<vectors(), false>(strip, column, keys, scale_);
      });
      if (targets.score_weight != nullptr) {
        double* total = targets.score_weight + rows_[row].head * problem_.score_weight.head_stride;
        for (int64_t d = 0; d < width_; ++d) {
          total[d] += weight_gradient[d];
        }
      }
    }
  }

 private:
  /// Copies the block's heads' weights into whole vectors. Whether they suit the factored form.
  bool load_weights() {
    const int64_t heads =
        problem_.score_weight.head_stride == 0 ? 1 : rows_.back().head - rows_.front().head + 1;
    bool moderate = true;
    for (int64_t head = 0; head < heads; ++head) {
      T* weight = weights_[head];
      std::fill_n(weight, padded<T>(width_), T{0});
      std::copy_n(problem_.score_weight.template row<T>(rows_.front().head + head), width_, weight);
      const double squared_norm = reduce(dot_lanes(weight, weight, width_), Add{});
      moderate &= squared_norm * std::max(1.0, problem_.scale * problem_.scale) <=
                  kMaxFactoredWeightNorm * kMaxFactoredWeightNorm;
    }
    return moderate;
  }

  const T* weight_of(int64_t row) const {
    return weights_[problem_.score_weight.head_stride == 0 ? 0
                                                           : rows_[row].head - rows_.front().head];
  }
  const T* query_of(int64_t row) const { return factored_ ? query_factors_[row] : queries_[row]; }

  const core::Problem& problem_;
  int64_t width_;
  T scale_;
  std::span<const Row> rows_;
  Matrix<T> queries_;
  Scratch<T> weights_, query_factors_;
  Scratch<T> keys_, transposed_keys_;  // exp(2k) in a factored tile, else k
  Scratch<T> row_scratch_;
  bool queries_factor_ = false;
  bool factored_ = false;
};

}  // namespace

template <class T>
std::unique_ptr<Scorer<T>> make_additive_scorer(const Setup<T>& setup) {
  return std::make_unique<AdditiveScorer<T>>(setup);
}

template std::unique_ptr<Scorer<float>> make_additive_scorer(const Setup<float>&);
template std::unique_ptr<Scorer<double>> make_additive_scorer(const Setup<double>&);

}  // namespace attnops::cpu::ATTNOPS_ISA

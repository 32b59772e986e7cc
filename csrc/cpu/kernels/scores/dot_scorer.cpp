#include <cmath>

#include "cpu/kernels/scores/scorer.h"
#include "cpu/kernels/vectors/shuffle.h"
#include "cpu/kernels/vectors/transfer.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

template <class T>
T dot(const T* a, const T* b, int64_t width) {
  return reduce(dot_lanes(a, b, width), Add{});
}

template <class T>
T inverse_norm(T norm) {
  return 1 / std::max(norm, static_cast<T>(core::kMinCosineNorm));
}

template <class T>
void normalize(Matrix<T> matrix, int64_t rows, int64_t width) {
  for (int64_t first = 0; first < rows; first += kLanes<T>) {
    const int64_t count = std::min<int64_t>(kLanes<T>, rows - first);
    Vec<T> squares[kLanes<T>] = {};
    for (int64_t r = 0; r < count; ++r) {
      squares[r] = dot_lanes(matrix[first + r], matrix[first + r], width);
    }
    T factors[kLanes<T>];
    store(factors, reduce_each<T>(squares, Add{}));
    for (T& factor : factors) {
      factor = inverse_norm(std::sqrt(factor));
    }
    for (int64_t r = 0; r < count; ++r) {
      scale_row(matrix[first + r], width, factors[r]);
    }
  }
}

template <class T>
class DotScorer final : public Scorer<T> {
 public:
  DotScorer(const Setup<T>& setup, Lookahead& lookahead)
      : products_(setup.products),
        shape_(setup.shape(setup.problem.depth, lookahead)),
        scale_(static_cast<T>(setup.problem.scale)),
        cosine_(setup.problem.score == core::Score::Cosine),
        unit_keys_(shape_.keys, shape_.width),
        scores_(products_.dot_products(shape_)) {}

  void load_queries(Matrix<T> queries, std::span<const Row> rows) override {
    queries_ = queries;
    if (cosine_) {
      normalize(queries, std::ssize(rows), shape_.width);
    }
    scores_->load_rows(queries, std::ssize(rows), scale_);
  }

  void load_keys(const Slice& keys, int64_t count) override {
    keys_ = keys;
    if (cosine_) {
      const Matrix<T> copy = unit_keys_.copy(keys, count);
      normalize(copy, count, shape_.width);
      keys_ = copy.slice();
    }
    scores_->load(keys_, count);
    keys_to_load_for_sums_ = count;
  }

  void compute(Range rows, Range keys, Matrix<T> scores) override {
    scores_->compute(queries_.from(rows.begin), rows.size(), keys, scale_, scores);
  }

  void add_gradients(Range rows, Range keys, Matrix<T> score_gradient,
                     const ScoreGradients<T>& targets) override {
    if (!query_sums_) {
      ProductShape saved = shape_;
      saved.keeps_bits = true;  // saved keys can come back in another layout
      query_sums_ = products_.weighted_sums(saved);
      key_sums_ = products_.key_sums(shape_);
    }
    if (targets.query.data != nullptr) {
      if (keys_to_load_for_sums_ > 0) {
        query_sums_->load(keys_, std::exchange(keys_to_load_for_sums_, 0));
      }
      query_sums_->add(score_gradient, rows.size(), keys, scale_, targets.query);
    }
    if (targets.key.data != nullptr) {
      key_sums_->add(score_gradient, queries_.from(rows.begin), rows.size(), keys, scale_,
                     targets.key);
    }
  }

 private:
  Products<T> products_;
  ProductShape shape_;
  T scale_;
  bool cosine_;
  ReadableRows<T> unit_keys_;
  Matrix<T> queries_;
  Slice keys_;
  std::unique_ptr<DotProducts<T>> scores_;
  // Only the backward pass builds and loads these.
  std::unique_ptr<WeightedSums<T>> query_sums_;
  std::unique_ptr<KeySums<T>> key_sums_;
  int64_t keys_to_load_for_sums_ = 0;
};

}  // namespace

template <class T>
std::unique_ptr<Scorer<T>> make_dot_scorer(const Setup<T>& setup, Lookahead& lookahead) {
  return std::make_unique<DotScorer<T>>(setup, lookahead);
}

template <class T>
void unnormalize_gradient(const Slice& inputs, int64_t rows, int64_t width, Matrix<T> gradient) {
  const Scratch<T> x(1, width);
  for (int64_t row = 0; row < rows; ++row) {
    read_rows<T>(inputs.from(row), 1, width, x);
    const T norm = std::sqrt(dot(x.data, x.data, width));
    const T inverse = inverse_norm(norm);
    // Below the floor the divisor is a constant, and the gradient keeps its part along x.
    if (norm >= static_cast<T>(core::kMinCosineNorm)) {
      for (int64_t column = 0; column < width; column += kLanes<T>) {
        store(x.data + column, load(x.data + column) / norm);
      }
      add_row(gradient[row], x.data, width, -dot(gradient[row], x.data, width));
    }
    scale_row(gradient[row], width, inverse);
  }
}

template std::unique_ptr<Scorer<float>> make_dot_scorer(const Setup<float>&, Lookahead&);
template std::unique_ptr<Scorer<double>> make_dot_scorer(const Setup<double>&, Lookahead&);
template void unnormalize_gradient(const Slice&, int64_t, int64_t, Matrix<float>);
template void unnormalize_gradient(const Slice&, int64_t, int64_t, Matrix<double>);

}  // namespace attnops::cpu::ATTNOPS_ISA

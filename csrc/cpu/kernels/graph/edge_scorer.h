#pragma once

#include "cpu/kernels/graph/edge_rows.h"
#include "cpu/kernels/vectors/exponential.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// The scores of a batch of edges, and their gradients. Its user fills `queries` and `keys`.
template <class T>
class EdgeScorer {
  using Score = core::EdgeScore;

 public:
  EdgeScorer(const core::GraphProblem& problem, int64_t slots)
      : query_shape(shape_of(problem, problem.heads)),
        key_shape(shape_of(problem, problem.key_heads)),
        queries(problem.inputs.query, kNoRows, query_shape, query_shape.heads, slots,
                problem.score == Score::Cosine),
        keys(problem.inputs.key, problem.inputs.edge_key, key_shape, query_shape.heads, slots,
             problem.score == Score::Cosine),
        problem_(problem),
        negative_slope_(splat(static_cast<T>(problem.negative_slope))) {
    if (problem.has_score_weight()) {
      weight_ = Scratch<T>(query_shape.heads, query_shape.width);
      clear(weight_, query_shape.heads);
      for (int64_t head = 0; head < problem.heads; ++head) {
        std::copy_n(problem.score_weight.row<T>(head), problem.depth,
                    query_shape.is_across ? weight_[0] + head : weight_[head]);
      }
    }
  }

  /// scores[slot * heads + head], before the scale.
  void score(int64_t slots, T* scores) const {
    if (!problem_.has_score_weight()) {
      dot_each_run(slots, query_shape, queries, keys, scores);
      return;
    }
    with_activation([&](const auto& activate, const auto&) {
      sum_each_run(slots, query_shape, queries, keys, scores,
                   [&](Vec<T> sum, Vec<T> query, Vec<T> key, int64_t head, int64_t column) {
                     return multiply_add(load(weight_[head] + column), activate(query + key), sum);
                   });
    });
  }

  /// `factors` are the scores' gradients. For cosine scores, the sums are of unit vectors.
  void add_query_gradient(Range slots, Matrix<T> factors, Matrix<T> sums) const {
    add_gradient(slots, factors, keys, sums, 1);
  }
  void add_key_gradient(Range slots, Matrix<T> factors, Matrix<T> sums) const {
    add_gradient(slots, factors, queries, sums, query_shape.heads / key_shape.heads);
  }
  void add_weight_gradient(Range slots, Matrix<T> factors, Matrix<T> sums) const {
    with_activation([&](const auto& activate, const auto&) {
      add_terms<2>(slots, query_shape, factors, sums, 1,
                   [&](int64_t slot, int64_t head, int64_t column) {
                     return activate(sum_at(slot, head, column));
                   });
    });
  }

  static constexpr core::View kNoRows{};
  const RowShape query_shape, key_shape;
  EdgeRows<T> queries, keys;

 private:
  static RowShape shape_of(const core::GraphProblem& problem, int64_t heads) {
    return problem.depth == 1 && problem.key_heads == problem.heads &&
                   problem.score != Score::Cosine
               ? RowShape{1, heads, true}
               : RowShape{heads, problem.depth};
  }

  /// Calls visit(the function of q + k, its derivative).
  template <class Visit>
  void with_activation(const Visit& visit) const {
    if (problem_.score == Score::Additive) {
      visit([](Vec<T> x) { return hyperbolic_tangent(x); },
            [](Vec<T> x) { return tanh_and_slope(x).slope; });
    } else {
      visit([slope = negative_slope_](Vec<T> x) { return x > 0 ? x : x * slope; },
            [slope = negative_slope_](Vec<T> x) { return x > 0 ? splat(T{1}) : slope; });
    }
  }

  ATTNOPS_INLINE Vec<T> sum_at(int64_t slot, int64_t head, int64_t column) const {
    return load(queries.at(slot, head) + column) + load(keys.at(slot, head) + column);
  }

  void add_gradient(Range slots, Matrix<T> factors, const EdgeRows<T>& others, Matrix<T> sums,
                    int64_t group) const {
    if (!problem_.has_score_weight()) {
      add_weighted_rows(slots, query_shape, factors, others, sums, group);
      return;
    }
    with_activation([&](const auto&, const auto& slope_of) {
      add_terms<2>(slots, query_shape, factors, sums, group,
                   [&](int64_t slot, int64_t head, int64_t column) {
                     return load(weight_[head] + column) * slope_of(sum_at(slot, head, column));
                   });
    });
  }

  const core::GraphProblem& problem_;
  Vec<T> negative_slope_;
  Scratch<T> weight_;
};

}  // namespace attnops::cpu::ATTNOPS_ISA

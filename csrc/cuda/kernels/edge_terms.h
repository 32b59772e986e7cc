#pragma once

#include "core/softmax_state.h"
#include "cuda/kernels/over_edges.h"

namespace attnops::cuda {

/// The gradient of a cosine is k * both - q * of_query for q, and q * both - k * of_key for k.
template <class T>
struct CosineTerms {
  T both, of_query, of_key;
};

/// An edge at its position, and one query head.
struct EdgeHead {
  int64_t query, key, edge, head;
  int64_t index;  // in tables of (E, Hq)
};

/// What the passes over a graph share, and the formulas for one element of one edge.
template <class T>
struct Edges {
  core::GraphProblem problem;
  core::GraphGradients gradients;
  core::EdgeGroups by_query, by_key;
  // The backward pass's, of (E, Hq).
  T* score_gradients = nullptr;  // the weights' gradients at first
  T* scores = nullptr;           // with a cap
  CosineTerms<T>* cosines = nullptr;
  // Of (N, Hq).
  core::SoftmaxState<T>* states = nullptr;
  T* means = nullptr;

  ATTNOPS_DEVICE EdgeHead at(int64_t query, int64_t position, int64_t head) const {
    const core::Link link = link_at(by_query, position);
    return {query, link.other_node, link.edge, head, position * problem.heads + head};
  }

  ATTNOPS_DEVICE EdgeHead at(int64_t position, int64_t head) const {
    EdgeHead found = at(0, position, head);
    const core::Lengths& queries = problem.query_of_edge;
    const int64_t offset = found.edge * queries.stride;
    found.query = queries.is_int64
                      ? load_global<int64_t>(static_cast<const int64_t*>(queries.data) + offset)
                      : load_global<int32_t>(static_cast<const int32_t*>(queries.data) + offset);
    return found;
  }

  ATTNOPS_DEVICE static core::Slice row_of(const core::View& view, int64_t row, int64_t head) {
    core::Slice slice = view.first.from(row);
    slice.data += head * view.head_stride << core::size_shift(slice.dtype);
    return slice;
  }

  /// A bias may be float32 beside float64.
  ATTNOPS_DEVICE T bias(const EdgeHead& e) const {
    const core::Slice place = problem.inputs.edge_bias.first.from(e.edge, e.head);
    return place.dtype == core::DType::Float32 ? load_global<float>(place.data)
                                               : load_column<T>(place, 0);
  }

  ATTNOPS_DEVICE T query(const EdgeHead& e, int64_t column) const {
    return load_column<T>(row_of(problem.inputs.query, e.query, e.head), column);
  }
  ATTNOPS_DEVICE T key(const EdgeHead& e, int64_t column) const {
    return with_addend(problem.inputs.key, problem.inputs.edge_key, problem.key_heads, e, column);
  }
  ATTNOPS_DEVICE T value(const EdgeHead& e, int64_t column) const {
    return with_addend(problem.inputs.value, problem.inputs.edge_value, problem.value_heads, e,
                       column);
  }
  ATTNOPS_DEVICE T out_gradient(const EdgeHead& e, int64_t column) const {
    return load_column<T>(row_of(problem.out, e.query, e.head), column);
  }
  ATTNOPS_DEVICE T score_weight(const EdgeHead& e, int64_t column) const {
    return load_global<T>(problem.score_weight.row<T>(e.head) + column);
  }

  ATTNOPS_DEVICE T* weights() const { return problem.weights.as<T>(); }
  ATTNOPS_DEVICE T saved_weight(const EdgeHead& e) const {
    return load_global<T>(weights() + e.index);
  }
  /// What dropout multiplies that weight by.
  ATTNOPS_DEVICE T kept(T saved) const {
    return saved > 0 ? static_cast<T>(core::dropout_gain(problem.dropout_p)) : 0;
  }
  ATTNOPS_DEVICE T applied_weight(const EdgeHead& e) const {
    const T saved = saved_weight(e);
    return saved * kept(saved);
  }

  /// Of q + k, in the additive and leaky scores.
  ATTNOPS_DEVICE T activate(T x) const {
    if (problem.score == core::EdgeScore::Additive) {
      return std::tanh(x);
    }
    return x > 0 ? x : x * static_cast<T>(problem.negative_slope);
  }

  /// This edge and head's term in the gradient of its query, or of its key.
  ATTNOPS_DEVICE T input_gradient(const EdgeHead& e, int64_t column, bool of_query) const {
    const T factor = load_global<T>(score_gradients + e.index);
    const T other = of_query ? key(e, column) : query(e, column);
    if (problem.score == core::EdgeScore::Dot) {
      return factor * other;
    }
    const T own = of_query ? query(e, column) : key(e, column);
    if (problem.score == core::EdgeScore::Cosine) {
      const auto terms = load_global<CosineTerms<T>>(cosines + e.index);
      return factor * (other * terms.both - own * (of_query ? terms.of_query : terms.of_key));
    }
    const T sum = own + other;
    const T leaky_slope = sum > 0 ? 1 : static_cast<T>(problem.negative_slope);
    return factor * score_weight(e, column) *
           (problem.score == core::EdgeScore::Leaky ? leaky_slope
                                                    : tanh_slope(sum, precise_tanh(sum)));
  }

  /// The gradient of an edge's key or value, at an item of (its heads, its depth).
  ATTNOPS_DEVICE T source_gradient(EdgeHead e, int64_t item, bool of_key) const {
    const int64_t group = problem.heads / (of_key ? problem.key_heads : problem.value_heads);
    const int64_t column = take_digit(item, of_key ? problem.depth : problem.value_depth);
    T sum = 0;
    e.index += item * group;
    for (e.head = item * group; e.head < (item + 1) * group; ++e.head, ++e.index) {
      sum +=
          of_key ? input_gradient(e, column, false) : applied_weight(e) * out_gradient(e, column);
    }
    return sum;
  }

  ATTNOPS_DEVICE static void write(const core::View& view, int64_t row, int64_t item, int64_t depth,
                                   T number) {
    const int64_t column = take_digit(item, depth);
    store_column(row_of(view, row, item), column, number);
  }

 private:
  ATTNOPS_DEVICE T with_addend(const core::View& nodes, const core::View& addends, int64_t heads,
                               const EdgeHead& e, int64_t column) const {
    const int64_t head = heads == problem.heads ? e.head : e.head / (problem.heads / heads);
    const T own = load_column<T>(row_of(nodes, e.key, head), column);
    return addends ? own + load_column<T>(row_of(addends, e.edge, head), column) : own;
  }
};

}  // namespace attnops::cuda

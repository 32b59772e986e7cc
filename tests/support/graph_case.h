#pragma once

#include <gtest/gtest.h>

#include "attnops/graph.h"
#include "support/evaluate.h"

namespace attnops::test {

/// One call on a graph as plain data. make() fills it with seeded random values.
struct GraphCase {
  std::string name{};
  at::ScalarType dtype = at::kFloat;
  int64_t queries = 5, keys = 6, edges = 20;
  int64_t heads = 2, key_heads = heads, value_heads = heads;
  int64_t dim = 8, value_dim = dim;
  /// The share of the edges that go into one query, and of those that leave one key.
  double hub_share = 0;
  bool is_sorted = false;
  bool is_weights = false;
  std::string score = "dot";
  int64_t bias_heads = 0;  ///< 0 for no bias. One edge in five is hidden.
  bool has_edge_key = false, has_edge_value = false;
  double dropout_p = 0;
  std::optional<double> scale{}, softcap{};
  double negative_slope = 0.2;
  bool shares_score_weight = false;
  bool float32_parameters = false;
  bool int32_edges = false;
  Layout layout = Layout::contiguous;
  uint32_t frozen = 0;  ///< Bit n: the n-th tensor by name gets no gradient.
  int threads = 3;
  uint64_t seed = 0;

  /// By their arguments' names, and "cotangent".
  Results make() const;
  /// The library on the tested device, or the formula.
  at::Tensor run(const Results& inputs) const;
  at::Tensor formula(const Results& inputs, uint64_t signs = 0) const;

  /// The output and the gradients.
  Results evaluate(Results inputs, const std::function<at::Tensor(const Results&)>& forward) const;
  /// Whether those obey the accuracy rule, and repeat bit for bit.
  testing::AssertionResult is_accurate(const Results& inputs) const;
};

GraphCase random_graph_case(uint64_t seed);
std::ostream& operator<<(std::ostream& out, const GraphCase& c);

}  // namespace attnops::test

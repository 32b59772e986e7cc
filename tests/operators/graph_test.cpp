// Attention over edges, against a float64 formula and against attention under a mask.
#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include "attnops/attention.h"
#include "operators/back_end.h"
#include "operators/flags.h"
#include "support/accuracy.h"
#include "support/graph_case.h"

namespace attnops::test {
namespace {

/// With hubs that threads and warps share, and with enough edges for a sort in parts.
std::vector<GraphCase> large_graph_cases() {
  std::vector<GraphCase> cases;
  for (const char* score : {"dot", "cosine", "additive", "leaky"}) {
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
      const bool has_options = (cases.size() + cases.size() / 2) % 2 == 0;
      cases.push_back({.name = c10::str("hub_", score, '_', dtype),
                       .dtype = dtype,
                       .queries = 90,
                       .keys = 70,
                       .edges = 1500,
                       .heads = 4,
                       .key_heads = has_options ? 2 : 4,
                       .dim = 16,
                       .hub_share = 0.6,
                       .is_weights = cases.size() == 2,
                       .score = score,
                       .bias_heads = has_options ? 4 : 0,
                       .has_edge_key = has_options,
                       .has_edge_value = has_options,
                       .dropout_p = has_options ? 0.3 : 0,
                       .softcap = has_options ? std::optional(3.0) : std::nullopt});
    }
  }
  for (const bool is_sorted : {false, true}) {
    cases.push_back({.name = is_sorted ? "sorted" : "unsorted",
                     .queries = 900,
                     .keys = 700,
                     .edges = 100'000,
                     .dim = 1,
                     .value_dim = 3,
                     .hub_share = 0.3,
                     .is_sorted = is_sorted,
                     .score = "leaky"});
  }
  return cases;
}

std::vector<GraphCase> random_graph_cases() {
  std::vector<GraphCase> cases;
  cases.reserve(seed_range.count / 2);
  for (uint64_t n = 0; n < seed_range.count / 2; ++n) {
    cases.push_back(random_graph_case(seed_range.first + n));
  }
  return cases;
}

Results graph_results(const GraphCase& c, const Results& inputs) {
  return c.evaluate(inputs, [&](const Results& leaves) { return c.run(leaves); });
}

using GraphAccuracy = testing::TestWithParam<GraphCase>;

TEST_P(GraphAccuracy, MatchesTheReferenceAndRepeatsBitForBit) {
  EXPECT_TRUE(GetParam().is_accurate(GetParam().make()));
}

INSTANTIATE_TEST_SUITE_P(Large, GraphAccuracy, testing::ValuesIn(large_graph_cases()), CaseName());
INSTANTIATE_TEST_SUITE_P(Random, GraphAccuracy, testing::ValuesIn(random_graph_cases()),
                         CaseName());

TEST(Graph, EqualsAttentionUnderTheAdjacencyMask) {
  for (const char* score : {"dot", "cosine", "additive"}) {
    const GraphCase c{
        .dtype = at::kDouble, .heads = 4, .key_heads = 2, .score = score, .softcap = 2};
    const at::Tensor adjacency = at::arange(30).view({5, 6}).square().remainder(7) < 2;
    adjacency[3].fill_(false);
    Results inputs = c.make();
    inputs["edge_index"] = adjacency.t().nonzero().t();
    const auto masked = [&](const Results& leaves) {
      const auto rows = [&](const char* name) {
        return copy_to(tested_device, leaves.at(name)).transpose(0, 1).unsqueeze(0);
      };
      auto options = AttentionOptions().enable_gqa(true).score(score).softcap(2);
      if (leaves.contains("score_weight")) {
        options.score_weight(copy_to(tested_device, leaves.at("score_weight")));
      }
      options.attn_mask(adjacency.to(tested_device));
      return attention(rows("query"), rows("key"), rows("value"), options)[0].transpose(0, 1).cpu();
    };
    EXPECT_TRUE(is_close(graph_results(c, inputs), c.evaluate(inputs, masked), at::kDouble))
        << score;
  }
}

TEST(Graph, EmptyAxes) {
  for (const GraphCase& c : std::vector<GraphCase>{{.queries = 0, .edges = 0},
                                                   {.keys = 0, .edges = 0, .bias_heads = 1},
                                                   {.heads = 0},
                                                   {.dim = 0, .value_dim = 3, .score = "leaky"},
                                                   {.value_dim = 0, .has_edge_value = true}}) {
    EXPECT_TRUE(c.is_accurate(c.make()));
  }
}

TEST(Graph, HugeLogitsAndZeroVectors) {
  const GraphCase c{.bias_heads = 1};
  Results inputs = c.make();
  inputs["query"] *= 1e4;
  inputs["key"] *= 1e4;
  EXPECT_TRUE(is_finite(graph_results(c, inputs)));
  inputs = c.make();
  inputs["edge_bias"].fill_(-1e30);  // which swamps every score
  EXPECT_TRUE(c.is_accurate(inputs));
  for (const char* score : {"cosine", "leaky"}) {
    const GraphCase zeros{.score = score};
    inputs = zeros.make();
    inputs["query"][1] = inputs["key"][2].zero_();
    EXPECT_TRUE(zeros.is_accurate(inputs));
  }
}

TEST(Graph, ANanReachesOnlyItsOwnQueryAndHead) {
  const GraphCase c{.edges = 200, .dropout_p = 0.5};
  const Results inputs = c.make();
  inputs.at("query")[2][1][0] = NAN;
  const at::Tensor is_nan = c.run(inputs).isnan();
  EXPECT_TRUE(is_nan[2][1].all().item<bool>());
  EXPECT_EQ(is_nan.sum().item<int64_t>(), c.value_dim);
}

TEST(Graph, DropoutKeepsItsShareOfEachHead) {
  const at::Tensor ones = at::ones({2000, 10, 1}, tested_device);
  const at::Tensor loops = at::arange(2000, tested_device).expand({2, -1});
  at::manual_seed(0);
  const auto draw = [&] {
    return graph_attention(ones, ones, ones, loops, GraphOptions().dropout_p(0.75))
        .squeeze(2)
        .cpu();
  };
  const at::Tensor first = draw();
  EXPECT_TRUE(((first == 0) | (first == 4)).all().item<bool>());
  EXPECT_LT((first.mean(0) - 1).abs().max().item<double>(), 0.2);
  EXPECT_LT((at::cat({first, draw()}, 1).t().corrcoef() - at::eye(20)).abs().max().item<double>(),
            0.12);
}

TEST(Graph, AnIndexOutOfRangeIsAnError) {
  if (tests_cuda_kernels()) {
    GTEST_SKIP() << "On CUDA it fails an assertion, which kernels_test.cpp checks";
  }
  for (const bool is_weights : {false, true}) {
    const GraphCase c{.edges = 300, .is_weights = is_weights};
    const Results stray = c.make();
    const at::Tensor& index = stray.at("edge_index");
    index[1][3] = 5;
    index[0][4] = -1;
    index[0][5] = int64_t{1} << 32;
    index[1][6] = INT64_MIN;
    try {
      c.run(stray);
      ADD_FAILURE() << "no error";
    } catch (const c10::Error& error) {
      EXPECT_TRUE(error.msg().ends_with(
          ": edge_index[1, 3] must be at least 0 and under the node count of query, 5, got 5"))
          << error.msg();
    }
  }
}

TEST(Graph, ErrorsNameTheArgumentTheRuleAndTheValue) {
  const at::Tensor x = at::randn({5, 4, 8}, tested_device);
  const at::Tensor edges = x.new_zeros({2, 3}, at::kLong);
  const auto expect_message = [](const std::string& message, const auto& call) {
    try {
      call();
      ADD_FAILURE() << "no error, instead of: " << message;
    } catch (const c10::Error& error) {
      EXPECT_EQ(error.msg(), "attnops::graph_attention" + message);
    }
  };
  const auto with_options = [&](const GraphOptions& options, const std::string& message) {
    expect_message(": " + message, [&] { graph_attention(x, x, x, edges, options); });
  };
  const auto with_inputs = [&](const at::Tensor& key, const at::Tensor& value,
                               const at::Tensor& index, const std::string& message) {
    expect_message(": " + message, [&] { graph_attention(x, key, value, index); });
  };
  with_inputs(x[0], x, edges, "key must have 3 axes: nodes, heads and depth, got [4, 8]");
  with_inputs(x, {}, edges, "value must be a tensor, got an undefined one");
  with_inputs(x, x.slice(0, 1), edges, "value must have key's node count, 5, got [4, 4, 8]");
  with_inputs(x.slice(2, 1), x, edges, "key must have query's last size, 8, got [5, 4, 7]");
  with_inputs(x.slice(1, 2), x, edges,
              "key must have 1 or 4 heads unless enable_gqa is set, got [5, 2, 8]");
  with_inputs(x, x, edges.t(), "edge_index must have shape [2, edges], got [3, 2]");
  with_inputs(x, x, edges.to(at::kFloat), "edge_index must be int32 or int64, got Float");
  with_inputs(
      x, x, edges.slice(1, 0, 1).expand({2, INT32_MAX}),
      "the edge count of edge_index must be at most 2147483646 in magnitude, got 2147483647");
  with_options(GraphOptions().score("gat"),
               R"(score must be "dot", "cosine", "additive" or "leaky", got "gat")");
  with_options(GraphOptions().score("leaky"), R"(score "leaky" needs a score_weight, got None)");
  with_options(GraphOptions().score("leaky").score_weight(x[0].t()),
               "score_weight must have shape [8] or [4, 8], got [8, 4]");
  with_options(GraphOptions().negative_slope(0.1),
               R"(negative_slope is only for score "leaky", got 0.1 with score "dot")");
  with_options(GraphOptions().edge_bias(x.new_ones({3})),
               "edge_bias must have shape [3, 4 or 1], got [3]");
  with_options(GraphOptions().edge_key(x),
               "edge_key must have a row of key for each edge, [3, 4, 8], got [5, 4, 8]");
  with_options(GraphOptions().edge_value(x.to(at::kDouble)),
               "edge_value must have query's dtype, Float, got Double");
  expect_message("_weights: dropout_p is not an option of this operator, got 0.5",
                 [&] { graph_attention_weights(x, x, edges, GraphOptions().dropout_p(0.5)); });
}

}  // namespace
}  // namespace attnops::test

// The module's own steps, against each node's softmax written out. tests/operators has the kernels.
#include "attnops/nn/graph_attention.h"

#include <torch/nn/modules/container/any.h>

#include "fixtures.h"

namespace attnops::nn::test {
namespace {

using GraphModule = Seeded;

/// With a loop, a repeated edge, and nothing into node 3.
at::Tensor small_graph() {
  return at::tensor({0, 1, 1, 2, 3, 3, 1, 0, 0, 2, 2, 1}, at::kLong).view({2, 6});
}

/// One node's result from its incoming edges: `senders` and `features` have a row for each.
at::Tensor node_result(const GraphAttention& module, const at::Tensor& x, const at::Tensor& senders,
                       const at::Tensor& features) {
  const auto parameters = module->named_parameters();
  const std::string& kind = module->options.kind();
  const auto project = [&](const std::string& name, const at::Tensor& rows) {
    const std::string part = parameters.contains(name + ".weight") ? name : "value";
    const at::Tensor* bias = parameters.find(part + ".bias");
    const at::Tensor product = rows.matmul(parameters[part + ".weight"].t());
    return (bias != nullptr ? product + *bias : product).unflatten(-1, {2, -1});
  };
  const at::Tensor query = project("query", x);
  const at::Tensor key = project("key", senders);
  const at::Tensor edge = project("edge", features);
  at::Tensor values = project("value", senders);
  at::Tensor logits;
  if (kind == "transformer") {
    logits = (query * (key + edge)).sum(-1) / std::sqrt(3);
    values = values + edge;
  } else if (const at::Tensor& weight = parameters["score_weight"]; kind == "gatv2") {
    logits = (at::leaky_relu(query + key + edge, 0.3) * weight).sum(-1);
  } else {
    logits = at::leaky_relu((query * weight[0] + key * weight[1]).sum(-1) + edge.squeeze(-1), 0.3);
  }
  const at::Tensor out = (logits.softmax(0).unsqueeze(-1) * values).sum(0).flatten();
  return kind == "transformer" ? out : out + parameters["bias"];
}

TEST_F(GraphModule, EachKindWithLoopsOrTwoSides) {
  const at::Tensor edges = small_graph();
  const at::Tensor x = at::randn({4, 5}, at::kDouble);
  const at::Tensor features = at::randn({6, 7}, at::kDouble);
  for (const std::string kind : {"gat", "gatv2", "transformer"}) {
    for (const bool has_loops : {true, false}) {
      const at::Tensor sources = has_loops ? at::Tensor() : at::randn({9, 2}, at::kDouble);
      GraphAttention module =
          randomised(GraphAttention(GraphAttentionOptions(5, 3, 2)
                                        .kind(kind)
                                        .edge_dim(7)
                                        .source_dim(has_loops ? std::nullopt : std::optional(2))
                                        .self_loops(has_loops)
                                        .bias(true)
                                        .dropout(0.5)
                                        .negative_slope(kind == "transformer" ? 0.2 : 0.3)));
      module->eval();
      const at::Tensor out = module(x, edges, features, sources);
      for (int64_t node = 0; node < 4; ++node) {
        const at::Tensor is_own = (edges[1] == node) & (edges[0] != (has_loops ? node : -1));
        at::Tensor senders = (has_loops ? x : sources).index({edges[0].index({is_own})});
        at::Tensor own = features.index({is_own});
        if (has_loops) {
          senders = at::cat({senders, x[node].unsqueeze(0)});
          own = at::cat({own, own.mean(0, true).nan_to_num()});
        }
        EXPECT_TRUE(close(out[node], node_result(module, x[node], senders, own))) << kind << node;
      }
      const at::Tensor weights = module->weights(x, edges, features, sources);
      EXPECT_EQ(weights.size(0), has_loops ? 10 : 6);
      EXPECT_NEAR(weights.sum().item<double>(), has_loops ? 8 : 6, 1e-9);
      EXPECT_TRUE(close(module(x.to_sparse(), edges, features, sources), out));
      module->train();
      EXPECT_FALSE(close(module(x, edges, features, sources), out));
    }
  }
}

TEST_F(GraphModule, ClonesAndWorksWithItsDefaultArguments) {
  GraphAttention module = randomised(GraphAttention(GraphAttentionOptions(5, 3)));
  EXPECT_EQ(module->named_parameters().keys(),
            (std::vector<std::string>{"score_weight", "bias", "query.weight", "query.bias",
                                      "value.weight", "value.bias"}));
  const at::Tensor x = at::randn({4, 5}, at::kDouble);
  EXPECT_TRUE(close(torch::nn::AnyModule(module).clone().forward(x, small_graph()),
                    module(x, small_graph()), 0));
}

TEST_F(GraphModule, RefusesBadInputsAndChangesThatItWouldIgnore) {
  EXPECT_THROW(GraphAttention(GraphAttentionOptions(5, 3).kind("gcn")), c10::Error);
  GraphAttention module(GraphAttentionOptions(5, 3));
  const at::Tensor x = at::ones({4, 5});
  expect_error(
      [&] { module(x, small_graph(), x); },
      "GraphAttention: edge_features must be given exactly if edge_dim is set, got a tensor");
  module->options.kind("gat");
  expect_error([&] { module(x, small_graph()); },
               "GraphAttention: the option kind shaped this module's parts, so it must stay gatv2, "
               "got gat. Build a new module");
}

}  // namespace
}  // namespace attnops::nn::test

#include "attnops/nn/graph_attention.h"

#include <cmath>

#include "attnops/graph.h"
#include "nn/checks.h"
#include "nn/layers/packed_linear.h"
#include "nn/parts.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kGraphChecks("GraphAttention");

void check_graph_options(const GraphAttentionOptions& options) {
  const std::string& kind = options.kind();
  kGraphChecks.require(kind == "gat" || kind == "gatv2" || kind == "transformer",
                       R"(kind must be "gat", "gatv2" or "transformer", got ")", kind, '"');
  kGraphChecks.positive("input_dim", options.input_dim());
  kGraphChecks.positive("head_dim", options.head_dim());
  kGraphChecks.positive("num_heads", options.num_heads());
  kGraphChecks.positive("edge_dim", options.edge_dim());
  kGraphChecks.positive("source_dim", options.source_dim());
  kGraphChecks.probability("dropout", options.dropout());
  kGraphChecks.require(!options.self_loops() || !options.source_dim(),
                       "self_loops must be false for a bipartite graph, got true with source_dim");
  kGraphChecks.require(
      kind != "transformer" || options.negative_slope() == GraphOptions().negative_slope(),
      R"(negative_slope is not for kind "transformer", got )", options.negative_slope());
}

/// Glorot's uniform initialisation, over the last two axes.
at::Tensor glorot(const at::Tensor& weight) {
  const double bound = std::sqrt(6.0 / static_cast<double>(weight.size(-2) + weight.size(-1)));
  return weight.detach().uniform_(-bound, bound);
}

/// A graph with a loop at each node. The given loops are hidden, since to remove them would make
/// the sizes depend on the data.
struct Looped {
  at::Tensor edge_index, features, bias;
};

Looped with_loops(const at::Tensor& edge_index, const at::Tensor& features, const at::Tensor& x) {
  // A trace keeps no size as a constant here.
  const at::Tensor ones = at::ones_like(x.select(1, 0), at::kLong);
  const at::Tensor nodes = (ones.cumsum(0) - 1).to(edge_index.scalar_type());
  const at::Tensor is_loop = (edge_index[0] == edge_index[1]).unsqueeze(1);
  const at::Tensor bias = at::zeros_like(is_loop, at::kFloat).masked_fill(is_loop, -INFINITY);
  Looped graph{at::cat({edge_index, at::stack({nodes, nodes})}, 1), features,
               at::cat({bias, at::zeros_like(nodes, at::kFloat).unsqueeze(1)})};
  if (features.defined()) {
    // With no scores, attention is the mean.
    const at::Tensor blank = at::zeros_like(nodes, features.options()).view({-1, 1, 1});
    const at::Tensor means =
        graph_attention(blank, blank, blank.expand({-1, 1, features.size(1)}), edge_index,
                        GraphOptions().edge_bias(bias).edge_value(features.unsqueeze(1)));
    graph.features = at::cat({features, means.squeeze(1).to(features.scalar_type())});
  }
  return graph;
}

}  // namespace

GraphAttentionImpl::GraphAttentionImpl(GraphAttentionOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  GraphAttentionImpl::reset();
}

void GraphAttentionImpl::reset() {
  check_graph_options(options);
  const bool is_gat = options.kind() == "gat";
  const bool is_transformer = options.kind() == "transformer";
  const int64_t heads = options.num_heads();
  const int64_t width = heads * options.head_dim();
  if (!is_transformer) {
    const at::Tensor weight = glorot(at::empty({2, heads, options.head_dim()}));
    score_weight = register_parameter("score_weight", is_gat ? weight : weight[0].clone());
    if (options.bias()) {
      bias = register_parameter("bias", at::zeros({width}));
    }
  }
  const auto add_linear = [&](const char* name, int64_t inputs, int64_t outputs, bool has_bias) {
    torch::nn::Linear linear(torch::nn::LinearOptions(inputs, outputs).bias(has_bias));
    glorot(linear->weight);
    return register_module(name, linear);
  };
  const bool has_biases = options.bias() && !is_gat;
  const int64_t source_dim = options.source_dim().value_or(options.input_dim());
  if (!is_gat || options.source_dim()) {
    query = add_linear("query", options.input_dim(), width, has_biases);
  }
  if (is_transformer) {
    key = add_linear("key", source_dim, width, has_biases);
  }
  value = add_linear("value", source_dim, width, has_biases);
  if (const std::optional<int64_t> edge_dim = options.edge_dim()) {
    edge = add_linear("edge", *edge_dim, is_gat ? heads : width, false);
  }
}

void GraphAttentionImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::GraphAttention(input_dim=" << options.input_dim()
         << ", head_dim=" << options.head_dim() << ", num_heads=" << options.num_heads()
         << ", kind=" << options.kind() << ")";
}

at::Tensor GraphAttentionImpl::forward(const at::Tensor& x, const at::Tensor& edge_index,
                                       const at::Tensor& edge_features, const at::Tensor& sources) {
  const at::Tensor out = attend(x, edge_index, edge_features, sources, false).flatten(1);
  return bias.defined() ? out + bias.to(out.scalar_type()) : out;
}

at::Tensor GraphAttentionImpl::weights(const at::Tensor& x, const at::Tensor& edge_index,
                                       const at::Tensor& edge_features, const at::Tensor& sources) {
  return attend(x, edge_index, edge_features, sources, true);
}

at::Tensor GraphAttentionImpl::attend(const at::Tensor& x, const at::Tensor& edge_index,
                                      const at::Tensor& edge_features, const at::Tensor& sources,
                                      bool gives_weights) {
  check_parts();
  check_graph_options(options);
  const auto check_rows = [](detail::Argument rows, bool is_needed, const char* option,
                             const torch::nn::Linear& linear) {
    kGraphChecks.require(rows.tensor.defined() == is_needed, rows.name,
                         " must be given exactly if ", option, " is set, got ",
                         is_needed ? "none" : "a tensor");
    if (is_needed) {
      kGraphChecks.rank(rows, 2, c10::str("(rows, ", option, ")"));
      kGraphChecks.multipliable(rows, linear->weight, option);
    }
  };
  check_rows({"x", x}, true, "input_dim", query.is_empty() ? value : query);
  check_rows({"sources", sources}, options.source_dim().has_value(), "source_dim", value);
  check_rows({"edge_features", edge_features}, options.edge_dim().has_value(), "edge_dim", edge);
  kGraphChecks.rank({"edge_index", edge_index}, 2, "(2, edges)");
  kGraphChecks.require(edge_index.sym_size(0) == 2, "edge_index must be (2, edges), got ",
                       edge_index.sym_sizes());
  kGraphChecks.require(
      !edge_features.defined() || edge_features.sym_size(0) == edge_index.sym_size(1),
      "edge_features must have a row for each edge, ", edge_index.sym_size(1), ", got ",
      edge_features.sym_sizes());

  const auto project = [&](const at::Tensor& rows, torch::nn::Linear& linear) {
    return (rows.layout() == at::kStrided ? detail::linear(rows, linear) : linear(rows))
        .unflatten(1, {options.num_heads(), -1});
  };
  const at::Tensor& senders = sources.defined() ? sources : x;
  const at::Tensor values = project(senders, value);
  at::Tensor queries = query.is_empty() ? values : project(x, query);
  at::Tensor keys = key.is_empty() ? values : project(senders, key);
  const Looped graph = options.self_loops()
                           ? with_loops(edge_index, edge_features, queries.select(2, 0))
                           : Looped{edge_index, edge_features, {}};
  GraphOptions call;
  call.edge_bias(graph.bias)
      .edge_key(edge.is_empty() ? at::Tensor() : project(graph.features, edge));
  if (options.kind() == "gat") {
    queries = (queries * score_weight[0]).sum(2, true);
    keys = (keys * score_weight[1]).sum(2, true);
  }
  if (options.kind() != "transformer") {
    call.score("leaky")
        .negative_slope(options.negative_slope())
        .score_weight(options.kind() == "gat" ? score_weight.new_ones({1}) : score_weight);
  }
  if (gives_weights) {
    return graph_attention_weights(queries, keys, graph.edge_index, call);
  }
  call.edge_value(options.kind() == "transformer" ? call.edge_key() : at::Tensor())
      .dropout_p(is_training() ? options.dropout() : 0.0);
  return graph_attention(queries, keys, values, graph.edge_index, call);
}

void GraphAttentionImpl::check_parts() const {
  ATTNOPS_CHECK_SHAPING(kGraphChecks, input_dim);
  ATTNOPS_CHECK_SHAPING(kGraphChecks, head_dim);
  ATTNOPS_CHECK_SHAPING(kGraphChecks, num_heads);
  ATTNOPS_CHECK_SHAPING(kGraphChecks, kind);
  ATTNOPS_CHECK_SHAPING(kGraphChecks, edge_dim);
  ATTNOPS_CHECK_SHAPING(kGraphChecks, source_dim);
  ATTNOPS_CHECK_SHAPING(kGraphChecks, bias);
  detail::check_members(
      kGraphChecks, *this,
      {{"query", query, options.kind() != "gat" || options.source_dim().has_value()},
       {"key", key, options.kind() == "transformer"},
       {"value", value},
       {"edge", edge, options.edge_dim().has_value()}});
}

detail::TensorMembers GraphAttentionImpl::tensor_members() const {
  return {{"score_weight", &score_weight}, {"bias", &bias}};
}

}  // namespace attnops::nn

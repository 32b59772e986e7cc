#include <cmath>

#include "ops/common/argument_checks.h"
#include "ops/graph/declarations.h"

namespace attnops::ops::graph {
namespace {

void check_score(const Call& call) {
  const std::string_view op = call.name();
  const bool is_weighted = call.score == "additive" || call.score == "leaky";
  ATTNOPS_CHECK(op, is_weighted || call.score == "dot" || call.score == "cosine",
                R"(score must be "dot", "cosine", "additive" or "leaky", got "{}")", call.score);
  ATTNOPS_CHECK(op, std::isfinite(call.negative_slope), "negative_slope must be finite, got {}",
                call.negative_slope);
  ATTNOPS_CHECK(op, call.score == "leaky" || call.negative_slope == kUsualSlope,
                R"(negative_slope is only for score "leaky", got {} with score "{}")",
                call.negative_slope, call.score);
  const at::Tensor& weight = call.score_weight;
  ATTNOPS_CHECK(op, weight.defined() || !is_weighted,
                R"(score "{}" needs a score_weight, got None)", call.score);
  if (weight.defined()) {
    ATTNOPS_CHECK(
        op, is_weighted,
        R"(score_weight is only for scores "additive" and "leaky", got {} with score "{}")",
        shape_text(weight), call.score);
    check_score_weight(op, weight, call.heads(), call.query.sym_size(2));
  }
}

/// Of the key or the value, and what the edges add to it.
void check_source(const Call& call, std::string_view name, const at::Tensor& tensor,
                  const at::Tensor& of_edges) {
  const std::string_view op = call.name();
  const c10::SymInt heads = tensor.sym_size(1);
  if (call.enable_gqa) {
    ATTNOPS_CHECK(op,
                  is_known_equal(heads, call.heads()) ||
                      (holds(heads.sym_gt(0)) && holds_equal(call.heads() % heads, 0)),
                  "with enable_gqa, the head count of {} must divide query's, {}, got {}", name,
                  text(call.heads()), shape_text(tensor));
  } else {
    ATTNOPS_CHECK(op, broadcasts_to(heads, call.heads()),
                  "{} must have 1 or {} heads unless enable_gqa is set, got {}", name,
                  text(call.heads()), shape_text(tensor));
  }
  const c10::SymDimVector sizes{call.edges(), heads, tensor.sym_size(2)};
  ATTNOPS_CHECK(op, !of_edges.defined() || holds_equal_sizes(of_edges.sym_sizes(), sizes),
                "edge_{0} must have a row of {0} for each edge, {1}, got {2}", name,
                text(c10::SymIntArrayRef(sizes)), shape_text(of_edges));
}

}  // namespace

core::EdgeScore Call::score_kind() const {
  if (score == "dot" || score == "cosine") {
    return score == "dot" ? core::EdgeScore::Dot : core::EdgeScore::Cosine;
  }
  return score == "additive" ? core::EdgeScore::Additive : core::EdgeScore::Leaky;
}

Shapes Family::validate(const Call& call) {
  const std::string_view op = call.name();
  const at::Tensor& query = call.query;
  const at::Tensor& key = call.key;
  const at::Tensor& index = call.edge_index;
  check_softmax_scalars(op, call.dropout_p, call.seed, call.scale, call.softcap);
  check_roles(call);
  const auto check_axes = [&](std::string_view name, const at::Tensor& nodes) {
    ATTNOPS_CHECK(op, nodes.dim() == 3, "{} must have 3 axes: nodes, heads and depth, got {}", name,
                  shape_text(nodes));
  };
  check_axes("query", query);
  check_axes("key", key);
  ATTNOPS_CHECK(op, index.dim() == 2 && holds_equal(index.sym_size(0), 2),
                "edge_index must have shape [2, edges], got {}", shape_text(index));
  ATTNOPS_CHECK(op, holds_equal(key.sym_size(2), query.sym_size(2)),
                "key must have query's last size, {}, got {}", text(query.sym_size(2)),
                shape_text(key));
  check_limit(op, "the node count of query", query.sym_size(0), core::kMaxGraphSize);
  check_limit(op, "the node count of key", key.sym_size(0), core::kMaxGraphSize);
  check_limit(op, "the edge count of edge_index", call.edges(), core::kMaxGraphSize);
  check_limit(op, "the head count of query", call.heads(), core::kMaxAxisSize);
  check_source(call, "key", key, call.edge_key);
  check_score(call);
  if (const at::Tensor& bias = call.edge_bias; bias.defined()) {
    ATTNOPS_CHECK(op,
                  bias.dim() == 2 && holds_equal(bias.sym_size(0), call.edges()) &&
                      broadcasts_to(bias.sym_size(1), call.heads()),
                  "edge_bias must have shape [{}, {} or 1], got {}", text(call.edges()),
                  text(call.heads()), shape_text(bias));
  }
  if (call.is_weights()) {
    ATTNOPS_CHECK(op, !call.edge_value.defined() && call.dropout_p == 0,
                  "edge_value and dropout_p need a value, got None");
    return {call.edges(), call.heads()};
  }
  const at::Tensor& value = call.value;
  check_axes("value", value);
  ATTNOPS_CHECK(op, holds_equal(value.sym_size(0), key.sym_size(0)),
                "value must have key's node count, {}, got {}", text(key.sym_size(0)),
                shape_text(value));
  check_source(call, "value", value, call.edge_value);
  return {query.sym_size(0), call.heads(), value.sym_size(2)};
}

}  // namespace attnops::ops::graph

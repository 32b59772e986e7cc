#include "ops/common/operators.h"

#include "attnops/graph.h"
#include "ops/graph/declarations.h"

template struct attnops::ops::Dispatch<attnops::ops::graph::Family>;

namespace attnops::ops::graph {
namespace {

using Public = PublicOperator<Family>;

Call call_with(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
               const at::Tensor& edge_index, const GraphOptions& options) {
  Call call{.query = query, .key = key, .value = value, .edge_index = edge_index};
  call.take_options(options);
  return call;
}

}  // namespace

// Stored models and programs hold these schemas. They only ever grow at their end.
TORCH_LIBRARY_FRAGMENT(attnops, library) {
  const std::string scores =
      R"(float? scale=None, bool enable_gqa=False, str score="dot", Tensor? score_weight=None, )"
      "float? softcap=None, float negative_slope=0.2) -> Tensor";
  const std::string edges = "Tensor edge_index, *, Tensor? edge_bias=None, Tensor? edge_key=None, ";
  Public::define(library, "graph_attention(Tensor query, Tensor key, Tensor value, " + edges +
                              "Tensor? edge_value=None, float dropout_p=0.0, " + scores);
  Public::define(library, "graph_attention_weights(Tensor query, Tensor key, " + edges + scores);

  const std::string arguments =
      "Tensor query, Tensor key, Tensor? value, Tensor? edge_bias, Tensor? edge_key, "
      "Tensor? edge_value, Tensor? score_weight, Tensor edge_index, Tensor? seed, float dropout_p, "
      "float? scale, bool enable_gqa, str score, float? softcap, float negative_slope";
  const std::string forward = "_graph_attention(" + arguments + ") -> (Tensor out, Tensor weights)";
  const std::string backward =
      "_graph_attention_backward(Tensor out_gradient, Tensor weights, bool[7] wanted, " +
      arguments + ") -> Tensor[]";
  define_family<Family>(library, forward, backward, "_plain" + forward);
}

}  // namespace attnops::ops::graph

namespace attnops {

at::Tensor graph_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                           const at::Tensor& edge_index, const GraphOptions& options) {
  static const ops::graph::Public op("graph_attention");
  return op(ops::graph::call_with(query, key, value, edge_index, options)).out;
}

at::Tensor graph_attention_weights(const at::Tensor& query, const at::Tensor& key,
                                   const at::Tensor& edge_index, const GraphOptions& options) {
  static const ops::graph::Public op("graph_attention_weights");
  return op(ops::graph::call_with(query, key, {}, edge_index, options)).out;
}

}  // namespace attnops

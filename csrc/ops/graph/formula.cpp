#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/stack.h>

#include "ops/formulas.h"
#include "ops/graph/call.h"
#include "ops/symbolic.h"
#include "ops/validate.h"

namespace attnops::ops::graph {
namespace {

using at::Tensor;

/// What dropout multiplies each weight by, (E, Hq). The mask depends on the edge's number and the
/// head alone, so it is the result on a graph where each edge has a query to itself.
Tensor dropout_factors(const GraphCall& call, at::ScalarType dtype) {
  refuse_varying_seed(call.op(), call[kSeed]);
  const at::TensorOptions options = call[kQuery].options().dtype(dtype);
  const Tensor edges = at::arange(at::Scalar(call.edges()), options.dtype(at::kLong));
  GraphCall apart;
  apart.tensors[kQuery] = at::ones_symint({call.edges(), call.heads(), 1}, options);
  apart.tensors[kKey] = apart.tensors[kValue] = apart[kQuery];
  apart.tensors[kEdgeIndex] = at::stack({edges, edges});
  apart.tensors[kSeed] = call[kSeed];
  apart.dropout_p = call.dropout_p;
  return dispatch_forward(apart)[0].squeeze(2);
}

Tensor edge_scores(const GraphCall& call, const Tensor& query, const Tensor& key) {
  switch (call.score_kind()) {
    case core::EdgeScore::Cosine:
      return (unit_vectors(query) * unit_vectors(key)).sum(-1);
    case core::EdgeScore::Additive:
      return ((query + key).tanh() * call[kScoreWeight]).sum(-1);
    case core::EdgeScore::Leaky:
      return (at::leaky_relu(query + key, call.negative_slope) * call[kScoreWeight]).sum(-1);
    case core::EdgeScore::Dot:
      break;
  }
  return (query * key).sum(-1);
}

}  // namespace

Tensor edge_formula(const GraphCall& call) {
  const at::ScalarType dtype = call[kQuery].scalar_type();
  const at::ScalarType wide = accumulation_type(dtype);
  // An exported formula runs without the kernels' checks. ONNX refuses an index past the end, but
  // would count a negative one from there.
  const Tensor given = call[kEdgeIndex].to(at::kLong);
  const Tensor ends = given.masked_fill(given < 0, INT32_MAX);
  const Tensor sources = ends[0];
  const Tensor targets = ends[1];
  const auto of_edges = [&](Input input, const Tensor& nodes, const Tensor& addend) {
    Tensor rows = call[input].to(wide).index_select(0, nodes);
    rows = addend.defined() ? rows + addend : rows;
    return is_known_equal(rows.sym_size(1), call.heads())
               ? rows
               : rows.repeat_interleave_symint(call.heads() / rows.sym_size(1), 1);
  };

  Tensor logits =
      edge_scores(call, of_edges(kQuery, targets, {}), of_edges(kKey, sources, call[kEdgeKey])) *
      call.scale_value();
  logits = call.softcap ? (logits / *call.softcap).tanh() * *call.softcap : logits;
  logits = call[kEdgeBias].defined() ? logits + call[kEdgeBias] : logits;

  const Tensor places = targets.unsqueeze(1).expand_as(logits);
  const Tensor none = logits.new_zeros_symint({call[kQuery].sym_size(0), call.heads()}).detach();
  const Tensor largest = (none - INFINITY).scatter_reduce(0, places, logits.detach(), "amax");
  const Tensor terms =
      (logits - largest.masked_fill(largest == -INFINITY, 0).index_select(0, targets)).exp();
  const Tensor sums = none.scatter_add(0, places, terms);
  Tensor weights = terms / sums.masked_fill(sums == 0, 1).index_select(0, targets);
  if (call.is_weights()) {
    return weights.to(dtype);
  }
  if (call.dropout_p > 0) {
    weights = call[kSeed].defined() ? weights * dropout_factors(call, wide)
                                    : at::dropout(weights, call.dropout_p, /*train=*/true);
  }
  const Tensor messages = weights.unsqueeze(2) * of_edges(kValue, sources, call[kEdgeValue]);
  return messages.new_zeros_symint({none.sym_size(0), call.heads(), messages.sym_size(2)})
      .scatter_add(0, places.unsqueeze(2).expand_as(messages), messages)
      .to(dtype);
}

}  // namespace attnops::ops::graph

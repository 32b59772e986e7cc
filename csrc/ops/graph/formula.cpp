#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/stack.h>

#include "ops/common/formulas.h"
#include "ops/common/symbolic.h"
#include "ops/graph/declarations.h"

namespace attnops::ops::graph {
namespace {

using at::Tensor;

/// What dropout multiplies each weight by, (E, Hq). The mask depends on the edge's number and the
/// head alone, so it is the result on a graph where each edge has a query to itself.
Tensor dropout_factors(const Call& call, at::ScalarType dtype) {
  refuse_varying_seed(call.name(), call.seed);
  const at::TensorOptions options = call.query.options().dtype(dtype);
  const Tensor edges = at::arange(at::Scalar(call.edges()), options.dtype(at::kLong));
  Call apart;
  apart.query = at::ones_symint({call.edges(), call.heads(), 1}, options);
  apart.key = apart.value = apart.query;
  apart.edge_index = at::stack({edges, edges});
  apart.seed = call.seed;
  apart.dropout_p = call.dropout_p;
  return Dispatch<Family>::forward(apart).out.squeeze(2);
}

Tensor edge_scores(const Call& call, const Tensor& query, const Tensor& key) {
  switch (call.score_kind()) {
    case core::EdgeScore::Cosine:
      return (unit_vectors(query) * unit_vectors(key)).sum(-1);
    case core::EdgeScore::Additive:
      return ((query + key).tanh() * call.score_weight).sum(-1);
    case core::EdgeScore::Leaky:
      return (at::leaky_relu(query + key, call.negative_slope) * call.score_weight).sum(-1);
    case core::EdgeScore::Dot:
      break;
  }
  return (query * key).sum(-1);
}

/// Without a seed, dropout draws a mask of its own.
Tensor edge_formula(const Call& call) {
  const at::ScalarType dtype = call.query.scalar_type();
  const at::ScalarType wide = accumulation_type(dtype);
  // An exported formula runs without the kernels' checks. ONNX refuses an index past the end, but
  // would count a negative one from there.
  const Tensor given = call.edge_index.to(at::kLong);
  const Tensor ends = given.masked_fill(given < 0, INT32_MAX);
  const Tensor sources = ends[0];
  const Tensor targets = ends[1];
  const auto of_edges = [&](const Tensor& input, const Tensor& nodes, const Tensor& addend) {
    Tensor rows = input.to(wide).index_select(0, nodes);
    rows = addend.defined() ? rows + addend : rows;
    return is_known_equal(rows.sym_size(1), call.heads())
               ? rows
               : rows.repeat_interleave_symint(call.heads() / rows.sym_size(1), 1);
  };

  Tensor logits = edge_scores(call, of_edges(call.query, targets, {}),
                              of_edges(call.key, sources, call.edge_key)) *
                  scale_of(call, call.query.sym_size(2).guard_int(__FILE__, __LINE__));
  logits = call.softcap ? (logits / *call.softcap).tanh() * *call.softcap : logits;
  logits = call.edge_bias.defined() ? logits + call.edge_bias : logits;

  const Tensor places = targets.unsqueeze(1).expand_as(logits);
  const Tensor none = logits.new_zeros_symint({call.query.sym_size(0), call.heads()}).detach();
  const Tensor largest = (none - INFINITY).scatter_reduce(0, places, logits.detach(), "amax");
  const Tensor terms =
      (logits - largest.masked_fill(largest == -INFINITY, 0).index_select(0, targets)).exp();
  const Tensor sums = none.scatter_add(0, places, terms);
  Tensor weights = terms / sums.masked_fill(sums == 0, 1).index_select(0, targets);
  if (call.is_weights()) {
    return weights.to(dtype);
  }
  if (call.dropout_p > 0) {
    weights = call.seed.defined() ? weights * dropout_factors(call, wide)
                                  : at::dropout(weights, call.dropout_p, /*train=*/true);
  }
  const Tensor messages = weights.unsqueeze(2) * of_edges(call.value, sources, call.edge_value);
  return messages.new_zeros_symint({none.sym_size(0), call.heads(), messages.sym_size(2)})
      .scatter_add(0, places.unsqueeze(2).expand_as(messages), messages)
      .to(dtype);
}

}  // namespace

Tensors Family::formula(const Call& call) {
  return {edge_formula(call)};
}

Tensors Family::traceable_formula(Call call) {
  call.seed.reset();
  return formula(call);
}

}  // namespace attnops::ops::graph

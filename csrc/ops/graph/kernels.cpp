#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/stack.h>

#include "cpu/edge_groups.h"
#include "cpu/paths.h"
#include "ops/common/argument_checks.h"
#include "ops/common/cuda/index_rule.h"
#include "ops/common/formulas.h"
#include "ops/common/views.h"
#include "ops/graph/declarations.h"

namespace attnops::ops::graph {
namespace {

using at::Tensor;

core::View view_of(const Tensor& tensor) {
  const ViewMaker by_row({}, /*packed=*/true);
  return by_row(tensor.defined() && tensor.dim() == 2 ? tensor.unsqueeze(1) : tensor);
}

core::GraphTensors views_of(const Call& call) {
  return {view_of(call.query),     view_of(call.key),      view_of(call.value),
          view_of(call.edge_bias), view_of(call.edge_key), view_of(call.edge_value)};
}

/// A call's core::GraphProblem, with the converted score_weight that it points to.
class BoundGraph {
 public:
  BoundGraph(const Call& call, const Tensor& out, const Tensor& weights) {
    problem = {.queries = call.query.size(0),
               .keys = call.key.size(0),
               .edges = call.edge_index.size(1),
               .heads = call.query.size(1),
               .key_heads = call.key.size(1),
               .value_heads = call.is_weights() ? 1 : call.value.size(1),
               .depth = call.query.size(2),
               .value_depth = call.is_weights() ? 0 : call.value.size(2),
               .inputs = views_of(call),
               .key_of_edge = bind_lengths(call.edge_index[0]),
               .query_of_edge = bind_lengths(call.edge_index[1]),
               .score = call.score_kind(),
               .scale = scale_of(call, call.query.size(2)),
               .softcap = call.softcap.value_or(0),
               .negative_slope = call.negative_slope,
               .score_weight = {},
               .dropout_p = call.dropout_p,
               .seed = call.seed.defined() ? call.seed.const_data_ptr<int64_t>() : nullptr,
               .is_weights = call.is_weights(),
               .out = view_of(out),
               .weights = view_of(weights).first};
    if (const Tensor& given = call.score_weight; given.defined()) {
      score_weight_ = given.to(weights.scalar_type()).contiguous();
      problem.score_weight = {score_weight_.const_data_ptr(), given.dim() == 2 ? problem.depth : 0};
    }
  }

  core::GraphProblem problem;

 private:
  Tensor score_weight_;
};

/// core::EdgeGroups on a GPU, by ATen's stable sort: a counting sort on each digit in turn.
struct SortedEdges {
  SortedEdges(const Tensor& of_edges, const Tensor& others, int64_t nodes) {
    const auto [sorted, order] = of_edges.to(at::kInt).sort(/*stable=*/true, 0, false);
    owners = sorted;
    starts = at::searchsorted(sorted, at::arange(nodes + 1, sorted.options()), /*out_int32=*/true);
    links = at::stack({others.index_select(0, order).to(at::kInt), order.to(at::kInt)}, 1);
    groups = {starts.const_data_ptr<int32_t>(),
              static_cast<const core::Link*>(links.const_data_ptr()), nodes};
  }

  Tensor owners, starts, links;
  core::EdgeGroups groups;
};

SortedEdges sort_by_query(const Call& call, const core::GraphProblem& problem, CudaCall& gpu) {
  const auto of_end = [&](int row, const core::Lengths& nodes, int64_t count) {
    return index_rule(
        {nodes, problem.edges, count - 1},
        "attnops::{}: edge_index[{}] must be at least 0 and under the node count of {}, {}",
        call.name(), row, row == 0 ? "key" : "query", count);
  };
  gpu.kernels.assert_rules(gpu, of_end(0, problem.key_of_edge, problem.keys),
                           of_end(1, problem.query_of_edge, problem.queries));
  return {call.edge_index[1], call.edge_index[0], problem.queries};
}

template <class Run>
void run_on_cpu(const Call& call, const core::GraphProblem& problem, const Run& run) {
  try {
    run(*cpu::current_path().kernels);
  } catch (const cpu::EdgeOutOfRange& fault) {
    const int64_t key = problem.key_of_edge[fault.edge];
    const bool is_key = key < 0 || key >= problem.keys;
    ATTNOPS_CHECK(
        call.name(), false,
        "edge_index[{}, {}] must be at least 0 and under the node count of {}, {}, got {}",
        is_key ? 0 : 1, fault.edge, is_key ? "key" : "query",
        is_key ? problem.keys : problem.queries, is_key ? key : problem.query_of_edge[fault.edge]);
  }
}

/// `into` has each input's gradient in the input's place.
void run_backward_kernels(const Backward& backward, const Call& into, CudaCall* gpu) {
  const Call& call = backward.call;
  const Tensor weights = backward.weights.contiguous();
  const BoundGraph bound(call, backward.out_gradient, weights);
  const core::GraphProblem& problem = bound.problem;
  const Tensor& of_weight = into.score_weight;
  const core::GraphGradients views{views_of(into), of_weight.defined() && of_weight.numel() > 0
                                                       ? of_weight.mutable_data_ptr<double>()
                                                       : nullptr};
  if (gpu == nullptr) {
    run_on_cpu(call, problem, [&](const auto& kernels) { kernels.graph_backward(problem, views); });
    return;
  }
  const SortedEdges by_query = sort_by_query(call, problem, *gpu);
  std::optional<SortedEdges> by_key;
  if (views.key || views.value) {
    by_key.emplace(by_query.links.select(1, 0), by_query.owners, problem.keys);
  }
  gpu->kernels.graph_backward(*gpu, problem, views, by_query.groups,
                              by_key ? by_key->groups : core::EdgeGroups{});
}

}  // namespace

Results Family::allocate_results(const Call& call, const Shapes& shapes, bool /*keeps_all*/) {
  const at::TensorOptions options = call.query.options();
  return {at::empty_symint(shapes, options),
          at::empty_symint({call.edges(), call.heads()},
                           options.dtype(accumulation_type(call.query.scalar_type())))};
}

Tensors Family::allocate_gradients(const Backward& backward, const Shapes& shapes) {
  const Call& call = backward.call;
  const Tensor& query = call.query;
  check_like(call.name(), "out_gradient", backward.out_gradient, shapes, query.scalar_type(),
             query.device());
  check_like(call.name(), "weights", backward.weights, {call.edges(), call.heads()},
             accumulation_type(query.scalar_type()), query.device());
  Tensors gradients;
  for_each_input(call, [&](const Declaration&, const Tensor& input) {
    gradients.push_back(backward.wanted.at(gradients.size())
                            ? at::empty_symint(input.sym_sizes(), input.options())
                            : Tensor());
  });
  return gradients;
}

void Family::run_forward(const Call& call, const Shapes&, const Results& results, CudaCall* gpu) {
  if (call.query.size(1) > 0) {
    const BoundGraph bound(call, results.out, results.weights);
    const core::GraphProblem& problem = bound.problem;
    gpu ? gpu->kernels.graph_forward(*gpu, problem, sort_by_query(call, problem, *gpu).groups)
        : run_on_cpu(call, problem, [&](const auto& kernels) { kernels.graph_forward(problem); });
  }
}

void Family::run_backward(const Backward& backward, const Shapes&, Tensors& gradients,
                          CudaCall* gpu) {
  const int64_t heads = backward.call.query.size(1);
  Call into = with_inputs(Call(), gradients);
  // The two that may broadcast are made in full, and in the kernels' types.
  if (Tensor& bias = into.edge_bias; bias.defined()) {
    bias = at::empty(backward.weights.sizes(), backward.weights.options());
  }
  if (Tensor& weight = into.score_weight; weight.defined()) {
    weight = weight.new_zeros({heads, weight.size(-1)}, at::kDouble);
  }
  if (heads > 0) {
    run_backward_kernels(backward, into, gpu);
  }
  auto next = gradients.begin();
  for_each_input(into, [&](const Declaration&, const Tensor& made) {
    Tensor& gradient = *next++;
    if (gradient.defined() && heads == 0) {
      gradient.zero_();
    } else if (!made.is_same(gradient)) {
      gradient = made.sum_to_size(gradient.sizes()).to(gradient.scalar_type());
    }
  });
}

}  // namespace attnops::ops::graph

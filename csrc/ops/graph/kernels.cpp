// The device kernels of the two private operators.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include "cpu/edge_groups.h"
#include "cpu/paths.h"
#include "ops/binding.h"
#include "ops/check.h"
#include "ops/cuda_call.h"
#include "ops/graph/call.h"
#include "ops/index_rule.h"
#include "ops/placeholders.h"

namespace attnops::ops::graph {
namespace {

using at::Tensor;

core::View view_of(const Tensor& tensor) {
  const ViewMaker by_row({}, /*packed=*/true);
  return by_row(tensor.defined() && tensor.dim() == 2 ? tensor.unsqueeze(1) : tensor);
}

core::GraphTensors views_of(const Tensors& tensors) {
  return {view_of(tensors[kQuery]),    view_of(tensors[kKey]),     view_of(tensors[kValue]),
          view_of(tensors[kEdgeBias]), view_of(tensors[kEdgeKey]), view_of(tensors[kEdgeValue])};
}

/// A call's core::GraphProblem, with the converted score_weight that it points to.
class BoundGraph {
 public:
  BoundGraph(const GraphCall& call, const Tensor& out, const Tensor& weights) {
    for (size_t n = 0; n < kInputs; ++n) {
      if (call.tensors[n].defined()) {
        check_has_elements(call.op(), kInputNames[n], call.tensors[n]);
      }
    }
    problem = {.queries = call[kQuery].size(0),
               .keys = call[kKey].size(0),
               .edges = call[kEdgeIndex].size(1),
               .heads = call[kQuery].size(1),
               .key_heads = call[kKey].size(1),
               .value_heads = call.is_weights() ? 1 : call[kValue].size(1),
               .depth = call[kQuery].size(2),
               .value_depth = call.is_weights() ? 0 : call[kValue].size(2),
               .inputs = views_of(call.tensors),
               .key_of_edge = bind_lengths(call[kEdgeIndex][0]),
               .query_of_edge = bind_lengths(call[kEdgeIndex][1]),
               .score = call.score_kind(),
               .scale = call.scale_value(),
               .softcap = call.softcap.value_or(0),
               .negative_slope = call.negative_slope,
               .score_weight = {},
               .dropout_p = call.dropout_p,
               .seed = call[kSeed].defined() ? call[kSeed].const_data_ptr<int64_t>() : nullptr,
               .is_weights = call.is_weights(),
               .out = view_of(out),
               .weights = view_of(weights).first};
    if (const Tensor& given = call[kScoreWeight]; given.defined()) {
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

SortedEdges sort_by_query(const GraphCall& call, const core::GraphProblem& problem, CudaCall& gpu) {
  const auto of_end = [&](int row, const core::Lengths& nodes, int64_t count) {
    return index_rule(
        {nodes, problem.edges, count - 1},
        "attnops::{}: edge_index[{}] must be at least 0 and under the node count of {}, {}",
        call.op(), row, row == 0 ? "key" : "query", count);
  };
  gpu.kernels.assert_rules(gpu, of_end(0, problem.key_of_edge, problem.keys),
                           of_end(1, problem.query_of_edge, problem.queries));
  return {call[kEdgeIndex][1], call[kEdgeIndex][0], problem.queries};
}

template <class Run>
void run_on_cpu(const GraphCall& call, const core::GraphProblem& problem, const Run& run) {
  try {
    run(*cpu::current_path().kernels);
  } catch (const cpu::EdgeOutOfRange& fault) {
    const int64_t key = problem.key_of_edge[fault.edge];
    const bool is_key = key < 0 || key >= problem.keys;
    ATTNOPS_CHECK(
        call.op(), false,
        "edge_index[{}, {}] must be at least 0 and under the node count of {}, {}, got {}",
        is_key ? 0 : 1, fault.edge, is_key ? "key" : "query",
        is_key ? problem.keys : problem.queries, is_key ? key : problem.query_of_edge[fault.edge]);
  }
}

void graph_forward_kernel(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  const GraphCall call = GraphCall::pop_from(*stack);
  const Tensor& query = call[kQuery];
  const Tensor out = at::empty_symint(validate_call(call), query.options());
  const Tensor weights = at::empty_symint(
      {call.edges(), call.heads()}, query.options().dtype(accumulation_type(query.scalar_type())));
  const std::unique_ptr<CudaCall> gpu = start_cuda_call(query);
  if ((gpu || has_cpu_data(call.op(), "query", query)) && query.size(1) > 0) {
    const BoundGraph bound(call, out, weights);
    const core::GraphProblem& problem = bound.problem;
    gpu ? gpu->kernels.graph_forward(*gpu, problem, sort_by_query(call, problem, *gpu).groups)
        : run_on_cpu(call, problem, [&](const auto& kernels) { kernels.graph_forward(problem); });
  }
  torch::jit::push(*stack, out, weights);
}

/// The two that may broadcast are made in full, and in the kernels' types.
Tensors allocate_input_gradients(const GraphBackwardCall& backward) {
  const GraphCall& call = backward.call;
  Tensors gradients(kLearnedInputs);
  for (size_t n = 0; n < kLearnedInputs; ++n) {
    const Tensor& input = call.tensors[n];
    if (!backward.wanted.at(n)) {
      continue;
    }
    ATTNOPS_CHECK(call.op(), input.defined(), "{} must be given for its gradient, got None",
                  kInputNames[n]);
    if (n == kScoreWeight) {
      gradients[n] = input.new_zeros_symint({call.heads(), input.sym_size(-1)}, at::kDouble);
    } else {
      const Tensor& model = n == kEdgeBias ? backward.weights : input;
      gradients[n] = at::empty_symint(model.sym_sizes(), model.options());
    }
  }
  return gradients;
}

void run_backward(const GraphBackwardCall& backward, const Tensors& gradients, CudaCall* gpu) {
  const GraphCall& call = backward.call;
  check_has_elements(call.op(), "out_gradient", backward.out_gradient);
  check_has_elements(call.op(), "weights", backward.weights);
  const Tensor weights = backward.weights.contiguous();
  const BoundGraph bound(call, backward.out_gradient, weights);
  const core::GraphProblem& problem = bound.problem;
  const Tensor& of_weight = gradients[kScoreWeight];
  const core::GraphGradients views{views_of(gradients), of_weight.defined() && of_weight.numel() > 0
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

void graph_backward_kernel(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  const GraphBackwardCall backward = GraphBackwardCall::pop_from(*stack);
  const GraphCall& call = backward.call;
  const Tensor& query = call[kQuery];
  check_like(call.op(), "out_gradient", backward.out_gradient, validate_call(call),
             query.scalar_type(), query.device());
  check_like(call.op(), "weights", backward.weights, {call.edges(), call.heads()},
             accumulation_type(query.scalar_type()), query.device());
  Tensors gradients = allocate_input_gradients(backward);
  const std::unique_ptr<CudaCall> gpu = start_cuda_call(query);
  const bool has_data = gpu || has_cpu_data(call.op(), "query", query);
  if (has_data && query.size(1) > 0) {
    run_backward(backward, gradients, gpu.get());
  }
  for (size_t n = 0; n < kLearnedInputs; ++n) {
    Tensor& gradient = gradients[n];
    if (gradient.defined() && has_data && query.size(1) == 0) {
      gradient.zero_();
    }
    if (gradient.defined() && kInputRoles[n] == Role::Learned) {
      const Tensor& input = call.tensors[n];
      gradient = gradient.sum_to_size_symint(input.sym_sizes()).to(input.scalar_type());
    }
  }
  push_defined(*stack, gradients);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(attnops, library) {
  for (const auto key : {c10::DispatchKey::CompositeExplicitAutograd, c10::DispatchKey::Meta}) {
    library.impl(
        "_graph_attention",
        torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<&graph_forward_kernel>()));
    library.impl(
        "_graph_attention_backward",
        torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<&graph_backward_kernel>()));
  }
}

}  // namespace attnops::ops::graph

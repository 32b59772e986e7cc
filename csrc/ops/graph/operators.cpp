// The two public operators on graphs, and their C++ functions.
#include <torch/library.h>

#include "attnops/graph.h"
#include "ops/autocast.h"
#include "ops/check.h"
#include "ops/graph/call.h"
#include "ops/private_ops.h"

namespace attnops::ops::graph {
namespace {

constexpr std::array kPublicNames = {"attnops::graph_attention",
                                     "attnops::graph_attention_weights"};

const c10::OperatorHandle& public_operator(bool is_weights) {
  static const std::array operators{find_operator(kPublicNames[0]), find_operator(kPublicNames[1])};
  return operators[is_weights ? 1 : 0];
}

/// Calls visit(field) for each argument of that operator, in order.
template <class Visit>
void for_each_argument(GraphCall& call, bool is_weights, const Visit& visit) {
  for (const Input input : {kQuery, kKey, kValue, kEdgeIndex, kEdgeBias, kEdgeKey, kEdgeValue}) {
    if (!is_weights || (input != kValue && input != kEdgeValue)) {
      visit(call.tensors[input]);
    }
  }
  if (!is_weights) {
    visit(call.dropout_p);
  }
  visit(call.scale);
  visit(call.enable_gqa);
  visit(call.score);
  visit(call.tensors[kScoreWeight]);
  visit(call.softcap);
  visit(call.negative_slope);
}

GraphCall pop_public_call(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const size_t count = op.schema().arguments().size();
  GraphCall call;
  size_t next = stack.size() - count;
  for_each_argument(call, op == public_operator(true),
                    [&](auto& field) { unbox(std::move(stack[next++]), field); });
  torch::jit::drop(stack, count);
  for (const Input input : {kQuery, kKey, kValue, kEdgeIndex}) {
    ATTNOPS_CHECK(op.schema().name().substr(std::string_view("attnops::").size()),
                  call[input].defined() || (input == kValue && op == public_operator(true)),
                  "{} must be a tensor, got an undefined one", kInputNames[input]);
  }
  return call;
}

at::Tensor attend_with_seed(GraphCall call) {
  if (call.dropout_p > 0) {
    call.tensors[kSeed] = new_seed(call[kQuery]);
  }
  return dispatch_forward(call)[0];
}

void attend_over_edges(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  stack->emplace_back(attend_with_seed(pop_public_call(op, *stack)));
}

template <c10::DeviceType Device>
void attend_over_edges_under_autocast(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(
      at::autocast::get_autocast_dispatch_key_from_device_type(Device));
  GraphCall call = pop_public_call(op, *stack);
  for (size_t n = 0; n < kLearnedInputs; ++n) {
    cast_for_autocast(call.op(), kInputNames[n], kInputRoles[n], call.tensors[n], Device);
  }
  stack->emplace_back(attend_with_seed(std::move(call)));
}

template <c10::BoxedKernel::BoxedKernelFunction* Kernel>
void register_both(torch::Library& library, c10::DispatchKey key) {
  for (const char* name : kPublicNames) {
    library.impl(name, torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<Kernel>()));
  }
}

at::Tensor call_public(bool is_weights, const at::Tensor& query, const at::Tensor& key,
                       const at::Tensor& value, const at::Tensor& edge_index,
                       const GraphOptions& options) {
  GraphCall call{{query,
                  key,
                  value,
                  options.edge_bias(),
                  options.edge_key(),
                  options.edge_value(),
                  options.score_weight(),
                  edge_index,
                  {}},
                 options.dropout_p(),
                 options.scale(),
                 options.enable_gqa(),
                 options.score(),
                 options.softcap(),
                 options.negative_slope()};
  torch::jit::Stack stack;
  for_each_argument(call, is_weights, [&](const auto& field) { stack.push_back(boxed(field)); });
  public_operator(is_weights).callBoxed(stack);
  return stack[0].toTensor();
}

}  // namespace

// As in public_ops.cpp, which has the reasons.
TORCH_LIBRARY_FRAGMENT(attnops, library) {
  const std::string scores =
      R"(float? scale=None, bool enable_gqa=False, str score="dot", Tensor? score_weight=None, )"
      "float? softcap=None, float negative_slope=0.2) -> Tensor";
  const std::string edges = "Tensor edge_index, *, Tensor? edge_bias=None, Tensor? edge_key=None, ";
  const std::string attention = "graph_attention(Tensor query, Tensor key, Tensor value, " + edges +
                                "Tensor? edge_value=None, float dropout_p=0.0, " + scores;
  const std::string weights = "graph_attention_weights(Tensor query, Tensor key, " + edges + scores;
  library.def(torch::schema(attention.c_str(), c10::AliasAnalysisKind::CONSERVATIVE),
              {at::Tag::pt2_compliant_tag, at::Tag::nondeterministic_seeded});
  library.def(weights.c_str(), {at::Tag::pt2_compliant_tag});
  using c10::DispatchKey;
  register_both<attend_over_edges>(library, DispatchKey::CompositeImplicitAutograd);
  register_both<attend_over_edges>(library, DispatchKey::FuncTorchVmapMode);
  register_both<attend_over_edges_under_autocast<at::kCPU>>(library, DispatchKey::AutocastCPU);
  register_both<attend_over_edges_under_autocast<at::kCUDA>>(library, DispatchKey::AutocastCUDA);
}

}  // namespace attnops::ops::graph

namespace attnops {

at::Tensor graph_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                           const at::Tensor& edge_index, const GraphOptions& options) {
  return ops::graph::call_public(/*is_weights=*/false, query, key, value, edge_index, options);
}

at::Tensor graph_attention_weights(const at::Tensor& query, const at::Tensor& key,
                                   const at::Tensor& edge_index, const GraphOptions& options) {
  constexpr std::string_view kName = "graph_attention_weights";
  ATTNOPS_CHECK(kName, !options.edge_value().defined(),
                "edge_value is only for graph_attention, got {}",
                ops::shape_text(options.edge_value()));
  ATTNOPS_CHECK(kName, options.dropout_p() == 0, "dropout_p is only for graph_attention, got {}",
                options.dropout_p());
  return ops::graph::call_public(/*is_weights=*/true, query, key, {}, edge_index, options);
}

}  // namespace attnops

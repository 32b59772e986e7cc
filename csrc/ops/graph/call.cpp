#include "ops/graph/call.h"

#include <torch/library.h>

#include "ops/private_ops.h"

namespace attnops::ops::graph {

core::EdgeScore GraphCall::score_kind() const {
  if (score == "dot" || score == "cosine") {
    return score == "dot" ? core::EdgeScore::Dot : core::EdgeScore::Cosine;
  }
  return score == "additive" ? core::EdgeScore::Additive : core::EdgeScore::Leaky;
}

double GraphCall::scale_value() const {
  Call plain;
  plain.scale = scale;
  plain.score = score == "leaky" ? "additive" : score;
  return scale_of(plain, tensors[kQuery].sym_size(2).guard_int(__FILE__, __LINE__));
}

void GraphCall::push_to(torch::jit::Stack& stack) const {
  std::ranges::transform(tensors, std::back_inserter(stack), boxed<at::Tensor>);
  torch::jit::push(stack, dropout_p, scale, enable_gqa, score, softcap, negative_slope);
}

GraphCall GraphCall::pop_from(torch::jit::Stack& stack) {
  GraphCall call;
  torch::jit::pop(stack, call.dropout_p, call.scale, call.enable_gqa, call.score, call.softcap,
                  call.negative_slope);
  for (size_t n = kInputs; n-- > 0;) {
    unbox(torch::jit::pop(stack), call.tensors[n]);
  }
  return call;
}

GraphBackwardCall GraphBackwardCall::pop_from(torch::jit::Stack& stack) {
  GraphBackwardCall backward;
  backward.call = GraphCall::pop_from(stack);
  torch::jit::pop(stack, backward.out_gradient, backward.weights, backward.wanted);
  return backward;
}

Tensors dispatch_forward(const GraphCall& call) {
  static const c10::OperatorHandle op = find_operator("attnops::_graph_attention");
  torch::jit::Stack stack;
  call.push_to(stack);
  op.callBoxed(stack);
  return {stack[0].toTensor(), stack[1].toTensor()};
}

Tensors dispatch_backward(const GraphBackwardCall& backward) {
  static const c10::OperatorHandle op = find_operator("attnops::_graph_attention_backward");
  torch::jit::Stack stack{backward.out_gradient, backward.weights, backward.wanted};
  backward.call.push_to(stack);
  op.callBoxed(stack);
  const Tensors given = stack[0].toTensorVector();
  Tensors gradients;
  auto next = given.begin();
  for (const bool is_wanted : backward.wanted) {
    gradients.push_back(is_wanted ? *next++ : at::Tensor());
  }
  return gradients;
}

void push_defined(torch::jit::Stack& stack, const Tensors& gradients) {
  Tensors defined;
  std::ranges::copy_if(gradients, std::back_inserter(defined), &at::Tensor::defined);
  stack.emplace_back(defined);
}

namespace {

void plain_graph_attention(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  GraphCall call = GraphCall::pop_from(*stack);
  validate_call(call);
  call.tensors[kSeed] = at::Tensor();
  const at::Tensor unused = call[kQuery].new_empty_symint(
      {call.edges(), call.heads()}, accumulation_type(call[kQuery].scalar_type()));
  torch::jit::push(*stack, edge_formula(call), unused);
}

}  // namespace

// Exported programs hold the first two. Exporters to other formats put the third in the first's
// place.
TORCH_LIBRARY_FRAGMENT(attnops, library) {
  const std::string arguments =
      "Tensor query, Tensor key, Tensor? value, Tensor? edge_bias, Tensor? edge_key, "
      "Tensor? edge_value, Tensor? score_weight, Tensor edge_index, Tensor? seed, float dropout_p, "
      "float? scale, bool enable_gqa, str score, float? softcap, float negative_slope";
  const std::string forward = "_graph_attention(" + arguments + ") -> (Tensor out, Tensor weights)";
  const std::string backward =
      "_graph_attention_backward(Tensor out_gradient, Tensor weights, bool[7] wanted, " +
      arguments + ") -> Tensor[]";
  library.def(forward.c_str(), {at::Tag::pt2_compliant_tag});
  library.def(backward.c_str(), {at::Tag::pt2_compliant_tag});
  library.def(("_plain" + forward).c_str(),
              torch::CppFunction::makeFromBoxedFunction<&plain_graph_attention>());
}

}  // namespace attnops::ops::graph

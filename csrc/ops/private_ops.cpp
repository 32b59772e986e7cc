#include "ops/private_ops.h"

#include <torch/library.h>

namespace attnops::ops {

constexpr size_t kStackSize = 32;

TORCH_LIBRARY_FRAGMENT(attnops, library) {
  const std::string forward =
      "_attention(" + call_schema() + ") -> (Tensor out, Tensor lse, Tensor softmax)";
  // The list holds only the gradients that are wanted.
  const std::string backward = "_attention_backward(" + call_schema() +
                               ", Tensor out, Tensor softmax, Tensor out_gradient, "
                               "Tensor? lse_gradient, bool[6] wanted, bool is_part) -> Tensor[]";
  library.def(forward.c_str(), {at::Tag::pt2_compliant_tag});
  library.def(backward.c_str(), {at::Tag::pt2_compliant_tag});
}

ForwardOutputs call_forward(const Call& call) {
  static const c10::OperatorHandle op = find_operator("attnops::_attention");
  torch::jit::Stack stack;
  stack.reserve(kStackSize);
  push_call(stack, call);
  op.callBoxed(stack);
  ForwardOutputs outputs;
  torch::jit::pop(stack, outputs.out, outputs.lse, outputs.softmax);
  return outputs;
}

InputGradients call_backward(const BackwardCall& backward) {
  static const c10::OperatorHandle op = find_operator("attnops::_attention_backward");
  torch::jit::Stack stack;
  stack.reserve(kStackSize);
  push_call(stack, backward.call);
  torch::jit::push(stack, backward.out, backward.softmax, backward.out_gradient,
                   backward.lse_gradient.defined() ? backward.lse_gradient : c10::IValue(),
                   backward.wanted, backward.is_part);
  op.callBoxed(stack);
  const std::vector<at::Tensor> given = stack.back().toTensorVector();
  InputGradients gradients;
  auto next = given.begin();
  for (size_t n = 0; n < gradients.size(); ++n) {
    if (backward.wanted[n]) {
      gradients[n] = *next++;
    }
  }
  return gradients;
}

BackwardCall pop_backward_call(torch::jit::Stack& stack) {
  BackwardCall backward;
  std::optional<at::Tensor> lse_gradient;
  torch::jit::pop(stack, backward.out, backward.softmax, backward.out_gradient, lse_gradient,
                  backward.wanted, backward.is_part);
  backward.lse_gradient = lse_gradient.value_or(at::Tensor());
  backward.call = pop_call(stack);
  return backward;
}

void push_outputs(torch::jit::Stack& stack, ForwardOutputs outputs) {
  torch::jit::push(stack, std::move(outputs.out), std::move(outputs.lse),
                   std::move(outputs.softmax));
}

void push_gradients(torch::jit::Stack& stack, const InputGradients& gradients) {
  c10::List<at::Tensor> wanted;
  for (const at::Tensor& gradient : gradients) {
    if (gradient.defined()) {
      wanted.push_back(gradient);
    }
  }
  stack.emplace_back(std::move(wanted));
}

}  // namespace attnops::ops

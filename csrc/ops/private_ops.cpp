#include "ops/private_ops.h"

#include <torch/library.h>

#include "ops/schemas.h"

namespace attnops::ops {
namespace {

const Operator& forward_operator() {
  static const Operator op("attnops::_attention");
  return op;
}

/// With the places of the arguments that are no part of a Call.
struct BackwardOperator : Operator {
  BackwardOperator() : Operator("attnops::_attention_backward") {
    size_t gradient = 0;
    for_each_member([&](const Declaration& declared, auto) {
      if (declared.has_gradient() && gradient++ >= kListedGradients) {
        flags.push_back(signature.place_of(gradient_flag(declared)));
      }
    });
  }

  size_t out = signature.place_of("out");
  size_t softmax = signature.place_of("softmax");
  size_t out_gradient = signature.place_of("out_gradient");
  size_t lse_gradient = signature.place_of("lse_gradient");
  size_t wanted = signature.place_of("wanted");
  size_t is_part = signature.place_of("is_part");
  std::vector<size_t> flags;  // of the gradients after those in `wanted`
};

const BackwardOperator& backward_operator() {
  static const BackwardOperator op;
  return op;
}

/// Calls visit(argument, field) for each of those arguments. `listed` stands for `wanted`.
template <class Backward, class Visit>
void for_each_backward_argument(torch::jit::Stack& stack, Backward& backward,
                                std::array<bool, kListedGradients>& listed, const Visit& visit) {
  const BackwardOperator& op = backward_operator();
  const auto at_place = [&](size_t place, auto& field) {
    visit(op.signature.argument(stack, place), field);
  };
  at_place(op.out, backward.out);
  at_place(op.softmax, backward.softmax);
  at_place(op.out_gradient, backward.out_gradient);
  at_place(op.lse_gradient, backward.lse_gradient);
  at_place(op.wanted, listed);
  at_place(op.is_part, backward.is_part);
  for (size_t n = 0; n < op.flags.size(); ++n) {
    at_place(op.flags[n], backward.wanted.at(kListedGradients + n));
  }
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(attnops, library) {
  library.def(forward_schema().c_str(), {at::Tag::pt2_compliant_tag});
  library.def(backward_schema().c_str(), {at::Tag::pt2_compliant_tag});
}

ForwardOutputs call_forward(const Call& call) {
  const Operator& op = forward_operator();
  torch::jit::Stack stack;
  op.signature.push(stack, call);
  op.handle.callBoxed(stack);
  ForwardOutputs outputs;
  torch::jit::pop(stack, outputs.out, outputs.lse, outputs.softmax);
  return outputs;
}

InputGradients call_backward(const BackwardCall& backward) {
  const Operator& op = backward_operator();
  torch::jit::Stack stack;
  op.signature.push(stack, backward.call);
  std::array<bool, kListedGradients> listed{};
  std::copy_n(backward.wanted.begin(), kListedGradients, listed.begin());
  for_each_backward_argument(stack, backward, listed, [](c10::IValue& argument, const auto& field) {
    argument = boxed(field);
  });
  op.handle.callBoxed(stack);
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

Call pop_forward_call(torch::jit::Stack& stack) {
  return forward_operator().signature.pop(stack);
}

BackwardCall pop_backward_call(torch::jit::Stack& stack) {
  BackwardCall backward;
  std::array<bool, kListedGradients> listed{};
  for_each_backward_argument(stack, backward, listed, [](c10::IValue& argument, auto& field) {
    unbox(std::move(argument), field);
  });
  std::ranges::copy(listed, backward.wanted.begin());
  backward.call = backward_operator().signature.pop(stack);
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

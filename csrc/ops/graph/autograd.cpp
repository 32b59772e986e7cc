#include <torch/library.h>

#include "ops/check.h"
#include "ops/graph/call.h"
#include "ops/recording.h"

namespace attnops::ops::graph {
namespace {

using torch::autograd::AutogradContext;

Tensors learned_inputs(const GraphCall& call) {
  return {call.tensors.begin(), call.tensors.begin() + kLearnedInputs};
}

Formula formula_for(const GraphCall& call) {
  return [&call](const Tensors& inputs) {
    GraphCall changed = call;
    std::copy_n(inputs.begin(), kLearnedInputs, changed.tensors.begin());
    return Tensors{edge_formula(changed)};
  };
}

/// Tensors are saved as such, so that version checks and hooks see them.
void save_with(AutogradContext* context, GraphCall call, const at::Tensor& other) {
  Tensors tensors = std::exchange(call.tensors, Tensors(kInputs));
  tensors.push_back(other);
  context->save_for_backward(std::move(tensors));
  torch::jit::Stack scalars;
  call.push_to(scalars);
  c10::impl::GenericList list(c10::AnyType::get());
  for (const c10::IValue& scalar : scalars) {
    list.push_back(scalar);
  }
  context->saved_data["call"] = list;
}

std::pair<GraphCall, at::Tensor> restore(AutogradContext* context) {
  torch::jit::Stack scalars = context->saved_data["call"].toListRef().vec();
  GraphCall call = GraphCall::pop_from(scalars);
  call.tensors = context->get_saved_variables();
  const at::Tensor other = call.tensors.back();
  call.tensors.pop_back();
  return {call, other};
}

struct GraphAttentionBackward : BackwardRule {
  static Tensors backward(AutogradContext* context, const Tensors& given) {
    const auto [call, weights] = restore(context);
    const Tensors inputs = learned_inputs(call);
    const std::vector<bool> wanted = wanted_inputs(context, inputs);
    if (!given[0].defined()) {
      return Tensors(kLearnedInputs);
    }
    if (needs_formula(inputs, given)) {
      return pull_back(formula_for(call), inputs, wanted, given);
    }
    GraphBackwardCall backward{given[0], weights, {}, call};
    std::ranges::copy(wanted, backward.wanted.begin());
    return dispatch_backward(backward);
  }
};

/// The derivative of the backward operator. Its inputs are the call's, and then out's gradient.
struct GraphAttentionSecondBackward : BackwardRule {
  static Tensors backward(AutogradContext* context, const Tensors& given) {
    const std::pair saved = restore(context);
    Tensors inputs = learned_inputs(saved.first);
    inputs.push_back(saved.second);
    Tensors given_by_input(kLearnedInputs);
    std::vector<bool> is_given(kLearnedInputs);
    auto next = given.begin();
    for (const int64_t input : context->saved_data["inputs"].toIntVector()) {
      is_given[input] = next->defined();
      given_by_input[input] = *next++;
    }
    const auto gradient_formula = [&](const Tensors& all) {
      return pull_back(formula_for(saved.first), {all.begin(), all.end() - 1}, is_given,
                       {all.back()});
    };
    return pull_back(gradient_formula, inputs, wanted_inputs(context, inputs), given_by_input);
  }
};

void graph_autograd(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  const GraphCall call = GraphCall::pop_from(*stack);
  const Tensors inputs = learned_inputs(call);
  const Tracking tracking = tracking_of(inputs);
  Tensors results;
  {
    const at::AutoDispatchBelowADInplaceOrView guard;
    results = dispatch_forward(call);
  }
  if (tracking == Tracking::Backward) {
    record<GraphAttentionBackward>(inputs, {results[0]}, [&](AutogradContext* context) {
      save_with(context, call, results[1]);
    });
  } else if (tracking == Tracking::Forward) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    results[0] = edge_formula(call);
  }
  torch::jit::push(*stack, results[0], results[1]);
}

void graph_backward_autograd(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  const GraphBackwardCall backward = GraphBackwardCall::pop_from(*stack);
  Tensors inputs = learned_inputs(backward.call);
  inputs.push_back(backward.out_gradient);
  const Tracking tracking = tracking_of(inputs);
  ATTNOPS_CHECK("_graph_attention_backward", tracking != Tracking::Forward,
                "there is no derivative in forward mode, got a tensor that needs one");
  Tensors gradients;
  {
    const at::AutoDispatchBelowADInplaceOrView guard;
    gradients = dispatch_backward(backward);
  }
  if (tracking == Tracking::Backward) {
    record_gradients<GraphAttentionSecondBackward>(
        inputs, gradients, [&](AutogradContext* context) {
          save_with(context, backward.call, backward.out_gradient);
        });
  }
  push_defined(*stack, gradients);
}

}  // namespace

TORCH_LIBRARY_IMPL(attnops, Autograd, library) {
  library.impl("_graph_attention", torch::CppFunction::makeFromBoxedFunction<&graph_autograd>());
  library.impl("_graph_attention_backward",
               torch::CppFunction::makeFromBoxedFunction<&graph_backward_autograd>());
}

}  // namespace attnops::ops::graph

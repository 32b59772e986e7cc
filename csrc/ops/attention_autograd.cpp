#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/direct.h"
#include "ops/formulas.h"
#include "ops/saved_call.h"
#include "ops/symbolic.h"

namespace attnops::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

ForwardOutputs call_below_autograd(const Call& call, bool keeps_all) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return is_plain_cpu_call(call) ? forward_on_device(call, keeps_all) : call_forward(call);
}

/// From a head per group to the input's heads. Autograd itself sums over broadcast axes, a single
/// head among them, and casts to the input's dtype.
at::Tensor fold_groups(const at::Tensor& gradient, const at::Tensor& input, int64_t head_axis) {
  if (!gradient.defined() || input.dim() < 3) {
    return gradient;
  }
  const c10::SymInt heads = input.sym_size(head_axis);
  const c10::SymInt groups = gradient.sym_size(head_axis);
  if (is_known_equal(heads, 1) || is_known_equal(heads, groups)) {
    return gradient;
  }
  return gradient.unflatten_symint(head_axis, {heads, groups / heads}).sum(head_axis);
}

InputGradients fused_gradients(BackwardCall& backward) {
  if (!backward.out_gradient.defined()) {
    backward.out_gradient = backward.out.new_zeros({}).expand_symint(backward.out.sym_sizes());
  }
  InputGradients gradients =
      is_plain_cpu_call(backward) ? backward_on_device(backward) : call_backward(backward);
  const int64_t head_axis = backward.call.is_packed() ? -2 : -3;
  gradients[1] = fold_groups(gradients[1], backward.call.key, head_axis);
  gradients[2] = fold_groups(gradients[2], backward.call.value, head_axis);
  return gradients;
}

variable_list differentiable_gradients(const BackwardCall& backward) {
  variable_list inputs;
  for (const auto field : kDifferentiable) {
    inputs.push_back(backward.call.*field);
  }
  return differentiate(inputs, std::vector<bool>(backward.wanted.begin(), backward.wanted.end()),
                       {backward.out_gradient, backward.lse_gradient},
                       [&](const variable_list& aliases) {
                         Call call = backward.call;
                         for (size_t n = 0; n < aliases.size(); ++n) {
                           call.*kDifferentiable[n] = aliases[n];
                         }
                         return attention_formula(call);
                       });
}

struct Attention : torch::autograd::Function<Attention> {
  /// Returns what is differentiable. The rest leaves through `outputs`, since compiled autograd
  /// does not take a function that marks a result as not differentiable.
  template <class... Inputs>
  static variable_list forward(AutogradContext* context, const Call& call, ForwardOutputs* outputs,
                               const Inputs&...) {
    *outputs = call_below_autograd(call, /*keeps_all=*/true);
    save_call(context, call, *outputs);
    context->set_materialize_grads(false);
    return call.has_lse() ? variable_list{outputs->out, outputs->lse} : variable_list{outputs->out};
  }

  static variable_list backward(AutogradContext* context, const variable_list& given) {
    BackwardCall backward = restore_call(context);
    backward.out_gradient = given[0];
    backward.lse_gradient = backward.call.has_lse() ? given[1] : at::Tensor();
    variable_list gradients;
    if (at::GradMode::is_enabled()) {
      gradients = differentiable_gradients(backward);
    } else {
      const InputGradients fused = fused_gradients(backward);
      gradients.assign(fused.begin(), fused.end());
    }
    gradients.insert(gradients.begin(), 2, at::Tensor());  // for `call` and `outputs`
    return gradients;
  }
};

/// A forward-mode tangent counts too, so that it is refused rather than dropped.
/// Autograd has no part in a call on inference tensors alone, or where it is excluded.
bool is_differentiated(const Call& call) {
  bool found = false;
  bool has_autograd = false;
  for_each_tensor(call, [&](const Declaration&, const at::Tensor& tensor) {
    has_autograd |= tensor.defined() && !tensor.is_inference();
    found |= tensor.defined() && ((tensor.requires_grad() && at::GradMode::is_enabled()) ||
                                  tensor._fw_grad(0).defined());
  });
  return found && has_autograd &&
         !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
}

void attention_autograd(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  push_outputs(*stack, forward_with_autograd(pop_forward_call(*stack), /*keeps_all=*/true));
}

}  // namespace

ForwardOutputs forward_with_autograd(const Call& call, bool keeps_all) {
  if (!is_differentiated(call)) {
    return call_below_autograd(call, keeps_all);
  }
  ForwardOutputs outputs;
  const variable_list tracked = apply_to<Attention>(call, &outputs);
  return {tracked[0], call.has_lse() ? tracked[1] : outputs.lse, outputs.softmax};
}

TORCH_LIBRARY_IMPL(attnops, Autograd, library) {
  library.impl("_attention", torch::CppFunction::makeFromBoxedFunction<&attention_autograd>());
  // A backward pass that records a graph takes the formula instead, and never comes here.
  library.impl("_attention_backward", torch::autograd::autogradNotImplementedFallback());
}

}  // namespace attnops::ops

#include <torch/library.h>

#include "ops/check.h"
#include "ops/direct.h"
#include "ops/formulas.h"
#include "ops/saved_call.h"
#include "ops/symbolic.h"

namespace attnops::ops {
namespace {

using torch::autograd::AutogradContext;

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

/// The input as the backward operator sees it: in the shape of the gradient that it returns.
at::Tensor spread_to(at::Tensor input, const at::Tensor& gradient, int64_t head_axis) {
  if (input.dim() >= 3 && !is_known_equal(input.sym_size(head_axis), 1) &&
      !is_known_equal(input.sym_size(head_axis), gradient.sym_size(head_axis))) {
    input = input.repeat_interleave_symint(gradient.sym_size(head_axis) / input.sym_size(head_axis),
                                           head_axis);
  }
  return input.expand_symint(gradient.sym_sizes());
}

Formula formula_of(const Call& call) {
  return [&call](const Tensors& inputs) { return attention_formula(with_inputs(call, inputs)); };
}

Tensors fused_gradients(BackwardCall& backward) {
  if (!backward.out_gradient.defined()) {
    backward.out_gradient = backward.out.new_zeros({}).expand_symint(backward.out.sym_sizes());
  }
  InputGradients gradients = !at::GradMode::is_enabled() && is_plain_cpu_call(backward)
                                 ? backward_on_device(backward)
                                 : call_backward(backward);
  gradients[1] = fold_groups(gradients[1], backward.call.key, backward.call.head_axis());
  gradients[2] = fold_groups(gradients[2], backward.call.value, backward.call.head_axis());
  return {gradients.begin(), gradients.end()};
}

struct AttentionBackward : BackwardRule {
  static Tensors backward(AutogradContext* context, const Tensors& given) {
    BackwardCall backward = restore_backward_call(context);
    backward.out_gradient = given[0];
    backward.lse_gradient = backward.call.has_lse() ? given[1] : at::Tensor();
    const Tensors inputs = inputs_of(backward.call);
    if (needs_formula(inputs, given)) {
      return pull_back(formula_of(backward.call), inputs, wanted_inputs(context, inputs),
                       {backward.out_gradient, backward.lse_gradient});
    }
    return fused_gradients(backward);
  }
};

/// The derivative of _attention_backward. Its inputs are the call's, then the gradients of out and
/// lse. The saved results are no inputs, since the formula derives them again.
struct AttentionSecondBackward : BackwardRule {
  static Tensors backward(AutogradContext* context, const Tensors& given) {
    const SavedCall saved = restore_call(context);
    Tensors inputs = inputs_of(saved.call);
    inputs.insert(inputs.end(), saved.others.begin(), saved.others.end());
    Tensors given_by_input(kGradientCount);
    std::vector<bool> is_given(kGradientCount);
    auto next = given.begin();
    for (const int64_t input : context->saved_data["inputs"].toIntVector()) {
      is_given[input] = next->defined();
      given_by_input[input] = *next++;
    }
    const auto gradient_formula = [&](Tensors all) {
      const Tensors result_gradients(all.begin() + kGradientCount, all.end());
      all.resize(kGradientCount);
      for (size_t n = 0; n < all.size(); ++n) {
        if (is_given[n]) {
          all[n] = spread_to(all[n], given_by_input[n], saved.call.head_axis());
        }
      }
      return pull_back(formula_of(saved.call), all, is_given, result_gradients);
    };
    return pull_back(gradient_formula, inputs, wanted_inputs(context, inputs), given_by_input);
  }
};

/// Autograd has no part in a call on inference tensors alone, or where it is excluded.
Tracking tracking_of_call(const Call& call) {
  Tracking tracking = Tracking::None;
  bool has_autograd = false;
  for_each_tensor(call, [&](const Declaration&, const at::Tensor& tensor) {
    has_autograd |= tensor.defined() && !tensor.is_inference();
    tracking = std::max(tracking, tracking_of(tensor));
  });
  return has_autograd &&
                 !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality)
             ? tracking
             : Tracking::None;
}

void attention_autograd(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  push_outputs(*stack, forward_with_autograd(pop_forward_call(*stack), /*keeps_all=*/true));
}

void attention_backward_autograd(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  const BackwardCall backward = pop_backward_call(*stack);
  Tensors inputs = inputs_of(backward.call);
  inputs.insert(inputs.end(), {backward.out_gradient, backward.lse_gradient});
  const Tracking tracking = tracking_of(inputs);
  ATTNOPS_CHECK("_attention_backward",
                tracking == Tracking::None || (tracking == Tracking::Backward && !backward.is_part),
                "there is no derivative in forward mode or with is_part, got a tensor that needs "
                "one");
  InputGradients gradients;
  {
    const at::AutoDispatchBelowADInplaceOrView guard;
    gradients = call_backward(backward);
  }
  if (tracking == Tracking::Backward) {
    record_gradients<AttentionSecondBackward>(inputs, gradients, [&](AutogradContext* context) {
      save_call(context, backward.call, {backward.out_gradient, backward.lse_gradient});
    });
  }
  push_gradients(*stack, gradients);
}

}  // namespace

ForwardOutputs forward_with_autograd(const Call& call, bool keeps_all) {
  const Tracking tracking = tracking_of_call(call);
  ForwardOutputs outputs = call_below_autograd(call, keeps_all || tracking == Tracking::Backward);
  if (tracking == Tracking::Backward) {
    record<AttentionBackward>(
        inputs_of(call), call.has_lse() ? Tensors{outputs.out, outputs.lse} : Tensors{outputs.out},
        [&](AutogradContext* context) {
          save_call(context, call, {outputs.out, outputs.softmax});
        });
  } else if (tracking == Tracking::Forward) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const Tensors results = attention_formula(call);
    outputs.out = results[0];
    outputs.lse = call.has_lse() ? results[1] : outputs.lse;
  }
  return outputs;
}

TORCH_LIBRARY_IMPL(attnops, Autograd, library) {
  library.impl("_attention", torch::CppFunction::makeFromBoxedFunction<&attention_autograd>());
  library.impl("_attention_backward",
               torch::CppFunction::makeFromBoxedFunction<&attention_backward_autograd>());
}

}  // namespace attnops::ops

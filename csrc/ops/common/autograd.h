#pragma once

#include "ops/common/devices.h"
#include "ops/common/formulas.h"
#include "ops/common/saving.h"
#include "torch_internals/autograd_state.h"
#include "torch_internals/dispatch.h"

// Every derivative of a family's operators. The first in reverse mode is its backward operator's.
// All others come from its formula.
namespace attnops::ops {

/// Each step through the dispatcher boxes some 30 arguments, which takes longer than a small call's
/// arithmetic. Where nothing could tell the difference, a call takes these steps directly.
template <class Record>
bool may_go_directly(const Record& record) {
  bool is_plain = torch_internals::is_plain_thread();
  for_each_tensor(record, [&](const Declaration&, const at::Tensor& tensor) {
    is_plain = is_plain && torch_internals::is_plain_cpu_tensor(tensor);
  });
  return is_plain;
}

/// What an autograd kernel must do with a call.
enum class Tracking : uint8_t {
  None,
  Backward,  // add a node
  Forward,   // compute by the formula, which carries the tangents
};

/// Autograd has no part in a call on inference tensors alone, or where it is excluded.
template <class Record>
Tracking tracking_of(const Record& record) {
  Tracking tracking = Tracking::None;
  bool has_autograd = false;
  for_each_tensor(record, [&](const Declaration& declared, const at::Tensor& tensor) {
    if (tensor.defined() && declared.role != Role::Result) {
      has_autograd |= !tensor.is_inference();
      if (torch_internals::has_tangent(tensor)) {
        tracking = Tracking::Forward;
      } else if (tensor.requires_grad() && at::GradMode::is_enabled()) {
        tracking = std::max(tracking, Tracking::Backward);
      }
    }
  });
  return has_autograd && !torch_internals::is_autograd_excluded() ? tracking : Tracking::None;
}

/// A backward operator returns only the gradients that are wanted. These two convert.
inline Tensors without_absent(Tensors gradients) {
  std::erase_if(gradients, [](const at::Tensor& gradient) { return !gradient.defined(); });
  return gradients;
}

inline Tensors with_absent(Tensors gradients, const Wanted& wanted) {
  for (size_t n = 0; gradients.size() < wanted.size(); ++n) {
    if (!wanted.at(n)) {
      gradients.emplace(gradients.begin() + n);
    }
  }
  return gradients;
}

/// Gives `wanted` an entry for each input. A program that was stored before an input was declared
/// has none for it, and a backward operator that does not take `wanted` gives every gradient.
template <class Backward>
Backward with_whole_wanted(Backward backward) {
  const bool wants_all = backward.wanted.empty();
  Wanted whole;
  for_each_input(backward.call, [&](const Declaration& declared, const at::Tensor& input) {
    const size_t n = whole.size();
    whole.push_back(wants_all || (n < backward.wanted.size() && backward.wanted[n]));
    ATTNOPS_CHECK(backward.call.name(), input.defined() || !whole.back(),
                  "{} must be given for its gradient, got None", declared.name);
  });
  backward.wanted = std::move(whole);
  return backward;
}

template <class Family>
Formula formula_of(const typename Family::Call& call) {
  return [&call](const Tensors& inputs) { return Family::formula(with_inputs(call, inputs)); };
}

template <class Family>
struct FirstDerivative : torch_internals::BackwardRule {
  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& given) {
    auto backward = restore_record<typename Family::Backward>(context);
    const Tensors inputs = inputs_of(backward.call);
    if (std::ranges::none_of(given, &at::Tensor::defined)) {
      return Tensors(inputs.size());
    }
    backward.wanted = wanted_inputs(context, inputs);
    if (needs_formula(inputs, given) ||
        (at::GradMode::is_enabled() && !Family::has_derivative(backward))) {
      return pull_back(formula_of<Family>(backward.call), inputs, backward.wanted, given);
    }
    auto next = given.begin();
    for_each_tensor(backward, [&](const Declaration& declared, at::Tensor& gradient) {
      if (declared.role == Role::ResultGradient && next != given.end()) {
        gradient = *next++;
      }
    });
    Family::fill_absent_gradients(backward);
    Tensors gradients = !at::GradMode::is_enabled() && may_go_directly(backward)
                            ? backward_on_device<Family>(backward)
                            : Dispatch<Family>::backward(backward);
    Family::fit_gradients(backward.call, gradients);
    return gradients;
  }
};

/// The derivative of the backward operator. Its inputs are the call's, and then the results'
/// gradients. The results are no inputs, since the formula derives them again.
template <class Family>
struct SecondDerivative : torch_internals::BackwardRule {
  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& listed) {
    const auto saved = with_whole_wanted(restore_record<typename Family::Backward>(context));
    const Tensors given = with_absent(listed, saved.wanted);
    const auto gradient_formula = [&](Tensors inputs) {
      const Tensors result_gradients(inputs.begin() + given.size(), inputs.end());
      inputs.resize(given.size());
      Wanted is_given(given.size());
      for (size_t n = 0; n < given.size(); ++n) {
        is_given[n] = given[n].defined();
        if (is_given[n]) {
          Family::spread_input(saved.call, inputs[n], given[n]);
        }
      }
      return pull_back(formula_of<Family>(saved.call), inputs, is_given, result_gradients);
    };
    const Tensors inputs = inputs_of(saved);
    return pull_back(gradient_formula, inputs, wanted_inputs(context, inputs), given);
  }
};

/// The backward operator's arguments, as far as the forward pass knows them.
template <class Family>
auto backward_after(const typename Family::Call& call, const typename Family::Results& results) {
  typename Family::Backward backward{call};
  for_each_tensor(backward, [&](const Declaration& declared, at::Tensor& saved) {
    if (declared.role == Role::Result) {
      for_each_tensor(results, [&](const Declaration& made, const at::Tensor& result) {
        if (made.name == declared.name) {
          saved = result;
        }
      });
    }
  });
  return backward;
}

/// The autograd kernel of the forward operator. `keeps_all` is forward_on_device's.
template <class Family>
typename Family::Results forward_with_autograd(const typename Family::Call& call, bool keeps_all) {
  const Tracking tracking = tracking_of(call);
  if (tracking != Tracking::None) {
    Family::check_differentiable(call);
  }
  typename Family::Results results = [&] {
    const at::AutoDispatchBelowADInplaceOrView guard;
    return may_go_directly(call)
               ? forward_on_device<Family>(call, keeps_all || tracking == Tracking::Backward)
               : Dispatch<Family>::forward(call);
  }();
  if (tracking == Tracking::Backward) {
    torch_internals::add_node<FirstDerivative<Family>>(
        inputs_of(call), at::TensorList(tensors_of(results)).slice(0, call.result_count()),
        [&](auto* context) { save_record(context, backward_after<Family>(call, results)); });
  } else if (tracking == Tracking::Forward) {
    const torch_internals::WithoutAutocast no_autocast;
    return with_tensors(results, Family::formula(call));
  }
  return results;
}

template <class Family>
Tensors backward_with_autograd(typename Family::Backward backward) {
  const Tracking tracking = tracking_of(backward);
  ATTNOPS_CHECK(Family::kBackward,
                tracking == Tracking::None ||
                    (tracking == Tracking::Backward && Family::has_derivative(backward)),
                "this call has no derivative in {} mode, got a tensor that needs one",
                tracking == Tracking::Forward ? "forward" : "reverse");
  Tensors gradients = [&] {
    const at::AutoDispatchBelowADInplaceOrView guard;
    return Dispatch<Family>::backward(backward);
  }();
  if (tracking == Tracking::Backward) {
    for_each_tensor(backward, [](const Declaration& declared, at::Tensor& tensor) {
      if (declared.role == Role::Result) {
        tensor.reset();
      }
    });
    torch_internals::add_node<SecondDerivative<Family>>(
        inputs_of(backward), without_absent(gradients),
        [&](auto* context) { save_record(context, backward); });
  }
  return gradients;
}

}  // namespace attnops::ops

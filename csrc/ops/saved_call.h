#pragma once

#include <torch/csrc/autograd/custom_function.h>

#include <utility>
#include <vector>

#include "ops/private_ops.h"

// Carries a call from an autograd function's forward pass to its backward pass.
namespace attnops::ops {

/// Function::apply(call, extra..., the tensors of kDifferentiable). Those repeat the call's, since
/// autograd only finds the tensors that are arguments.
template <class Function, class... Extra>
auto apply_to(const Call& call, const Extra&... extra) {
  return std::apply(
      [&](auto... member) {
        return Function::apply(call, extra..., std::optional<at::Tensor>(call.*member)...);
      },
      kDifferentiable);
}

/// Tensors are saved as such, so that version checks and hooks see them.
inline void save_call(torch::autograd::AutogradContext* context, Call call,
                      const ForwardOutputs& outputs) {
  std::vector<at::Tensor> tensors = {outputs.out, outputs.softmax};
  for_each_tensor(call, [&](const Declaration&, at::Tensor& tensor) {
    tensors.push_back(std::exchange(tensor, {}));
  });
  context->save_for_backward(std::move(tensors));
  c10::impl::GenericList list(c10::AnyType::get());
  list.reserve(kFieldCount);
  for_each_field(call,
                 [&](const Declaration&, const auto& field) { list.push_back(boxed(field)); });
  context->saved_data["call"] = list;
}

/// All but the results' gradients, of a function that apply_to called.
inline BackwardCall restore_call(torch::autograd::AutogradContext* context) {
  const std::vector<at::Tensor> tensors = context->get_saved_variables();
  BackwardCall backward;
  auto scalar = context->saved_data["call"].toListRef().begin();
  for_each_field(backward.call, [&](const Declaration&, auto& field) { unbox(*scalar++, field); });
  auto next = tensors.begin();
  backward.out = *next++;
  backward.softmax = *next++;
  for_each_tensor(backward.call, [&](const Declaration&, at::Tensor& tensor) { tensor = *next++; });
  // Absent inputs have no edge, so they shift the numbers of the later ones.
  size_t edge = 0;
  for (size_t n = 0; n < kDifferentiable.size(); ++n) {
    backward.wanted[n] =
        (backward.call.*kDifferentiable[n]).defined() && context->needs_input_grad(edge++);
  }
  return backward;
}

}  // namespace attnops::ops

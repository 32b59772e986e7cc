#pragma once

#include <torch/csrc/autograd/custom_function.h>

#include <utility>
#include <vector>

#include "ops/private_ops.h"

// Carries a call from an autograd function's forward pass to its backward pass.
namespace attnops::ops {

/// Tensors are saved as such, so that version checks and hooks see them.
inline void save_call(torch::autograd::AutogradContext* context, Call call,
                      const ForwardOutputs& outputs) {
  std::vector<at::Tensor> tensors = {outputs.out, outputs.softmax};
  for_each_tensor(call, [&](std::string_view, at::Tensor& tensor) {
    tensors.push_back(std::exchange(tensor, {}));
  });
  context->save_for_backward(std::move(tensors));
  torch::jit::Stack scalars;
  push_call(scalars, call);
  c10::impl::GenericList list(c10::AnyType::get());
  list.reserve(scalars.size());
  for (c10::IValue& scalar : scalars) {
    list.push_back(std::move(scalar));
  }
  context->saved_data["call"] = list;
}

/// All but the results' gradients. The function's first arguments must be kDifferentiable's.
inline BackwardCall restore_call(torch::autograd::AutogradContext* context) {
  const std::vector<at::Tensor> tensors = context->get_saved_variables();
  torch::jit::Stack scalars = context->saved_data["call"].toListRef().vec();
  BackwardCall backward;
  backward.call = pop_call(scalars);
  auto next = tensors.begin();
  backward.out = *next++;
  backward.softmax = *next++;
  for_each_tensor(backward.call, [&](std::string_view, at::Tensor& tensor) { tensor = *next++; });
  // Absent inputs have no edge, so they shift the numbers of the later ones.
  size_t edge = 0;
  for (size_t n = 0; n < kDifferentiable.size(); ++n) {
    backward.wanted[n] =
        (backward.call.*kDifferentiable[n]).defined() && context->needs_input_grad(edge++);
  }
  return backward;
}

}  // namespace attnops::ops

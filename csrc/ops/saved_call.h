#pragma once

#include <utility>
#include <vector>

#include "ops/private_ops.h"
#include "ops/recording.h"

// Carries a call from an autograd node's forward pass to its backward pass.
namespace attnops::ops {

/// The tensors of kDifferentiable.
inline Tensors inputs_of(const Call& call) {
  return std::apply([&](auto... member) { return Tensors{call.*member...}; }, kDifferentiable);
}

/// The call, with the first of `inputs` in the place of those.
inline Call with_inputs(Call call, const Tensors& inputs) {
  for (size_t n = 0; n < kDifferentiable.size(); ++n) {
    call.*kDifferentiable[n] = inputs[n];
  }
  return call;
}

/// Tensors are saved as such, so that version checks and hooks see them.
inline void save_call(torch::autograd::AutogradContext* context, Call call, Tensors tensors) {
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

struct SavedCall {
  Call call;
  Tensors others;
};

inline SavedCall restore_call(torch::autograd::AutogradContext* context) {
  SavedCall saved{{}, context->get_saved_variables()};
  auto scalar = context->saved_data["call"].toListRef().begin();
  for_each_field(saved.call, [&](const Declaration&, auto& field) { unbox(*scalar++, field); });
  const auto first = saved.others.end() - kTensorCount;
  auto next = first;
  for_each_tensor(saved.call,
                  [&](const Declaration&, at::Tensor& tensor) { tensor = std::move(*next++); });
  saved.others.erase(first, saved.others.end());
  return saved;
}

/// All but the results' gradients, of a node on inputs_of(call) that saved {out, softmax}.
inline BackwardCall restore_backward_call(torch::autograd::AutogradContext* context) {
  SavedCall saved = restore_call(context);
  BackwardCall backward;
  backward.call = std::move(saved.call);
  backward.out = saved.others[0];
  backward.softmax = saved.others[1];
  std::ranges::copy(wanted_inputs(context, inputs_of(backward.call)), backward.wanted.begin());
  return backward;
}

}  // namespace attnops::ops

#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "ops/boxing.h"
#include "ops/outputs.h"

// The pure operators behind the four attention operators: their stack layouts, and calls to them.
namespace attnops::ops {

inline c10::OperatorHandle find_operator(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
}

/// An operator that takes a Call.
struct Operator {
  explicit Operator(const char* name) : handle(find_operator(name)), signature(handle.schema()) {}

  c10::OperatorHandle handle;
  Signature signature;
};

/// The arguments of _attention_backward.
struct BackwardCall {
  Call call;
  at::Tensor out, softmax;
  at::Tensor out_gradient;
  at::Tensor lse_gradient;  // optional
  WantedGradients wanted{};
  bool is_part = false;  // see core::Gradients
};

ForwardOutputs call_forward(const Call& call);
InputGradients call_backward(const BackwardCall& backward);

// For their kernels.
Call pop_forward_call(torch::jit::Stack& stack);
BackwardCall pop_backward_call(torch::jit::Stack& stack);
void push_outputs(torch::jit::Stack& stack, ForwardOutputs outputs);
void push_gradients(torch::jit::Stack& stack, const InputGradients& gradients);

}  // namespace attnops::ops

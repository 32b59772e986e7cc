#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_assert_async.h>

#include <optional>
#include <string>

// Operators of ATen that have no public name.
namespace attnops::torch_internals {

/// Fails on the device unless the one element of `condition` is true. The host does not wait.
inline void assert_on_device(const at::Tensor& condition, const std::string& message) {
  at::_assert_async(condition, message);
}

/// The operator by which torch.compile reaches oneDNN's linear map, if this LibTorch has it.
inline const std::optional<c10::OperatorHandle>& onednn_operator() {
  static const auto found =
      c10::Dispatcher::singleton().findSchema({"mkldnn::_linear_pointwise", ""});
  return found;
}

/// at::linear of a matrix by that operator. It has no derivative and no autocast rule, and it asks
/// for a pointer through which to write to the weight.
inline at::Tensor onednn_linear(const c10::OperatorHandle& onednn, const at::Tensor& matrix,
                                const at::Tensor& weight, const at::Tensor& bias) {
  c10::Stack stack{matrix,
                   weight,
                   bias.defined() ? c10::IValue(bias) : c10::IValue(),
                   "none",
                   c10::List<std::optional<at::Scalar>>(),
                   ""};
  onednn.callBoxed(stack);
  return stack.back().toTensor();
}

}  // namespace attnops::torch_internals

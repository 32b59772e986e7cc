#pragma once

#include <ATen/SDPBackend.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <ATen/ops/_native_multi_head_attention_native.h>
#include <ATen/ops/_nested_view_from_buffer.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward_native.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_native.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>

// The private operators that the switch stands in for, and PyTorch's own kernels. While the switch
// is on, the dispatcher leads to ours, so a call that we pass on must go straight to these.
namespace attnops::torch_internals {

inline constexpr auto& native_sdpa = at::native::scaled_dot_product_attention;

constexpr const char* kFusedCpuOperator = "_scaled_dot_product_flash_attention_for_cpu";
inline constexpr auto& native_fused_cpu = at::native::_scaled_dot_product_flash_attention_cpu;

constexpr const char* kFusedCpuBackwardOperator =
    "_scaled_dot_product_flash_attention_for_cpu_backward";
inline constexpr auto& native_fused_cpu_backward =
    at::native::_scaled_dot_product_flash_attention_cpu_backward;

constexpr const char* kMultiheadOperator = "_native_multi_head_attention";
inline constexpr auto& native_multihead = at::native::native_multi_head_attention_cpu;

/// Whether native_sdpa gives a call on the CPU, with these same arguments, to its fused operator.
bool native_sdpa_fuses(const auto&... arguments) {
  return at::native::_fused_sdp_choice_cpp(arguments...) ==
         static_cast<int64_t>(at::SDPBackend::flash_attention);
}

/// The shape of each of a nested tensor's parts, (parts, axes).
inline at::Tensor nested_sizes(const at::Tensor& nested) {
  return nested._nested_tensor_size();
}

/// A nested tensor over these elements, laid out as `model` is.
inline at::Tensor nested_like(const at::Tensor& elements, const at::Tensor& model) {
  return at::_nested_view_from_buffer(elements, nested_sizes(model), model._nested_tensor_strides(),
                                      model._nested_tensor_storage_offsets());
}

}  // namespace attnops::torch_internals

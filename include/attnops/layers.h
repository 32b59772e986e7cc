#pragma once

#include <ATen/core/Tensor.h>
#include <torch/arg.h>

#include <string>
#include <string_view>

#include "attnops/export.h"

// The layers around attention. They run on attnops's kernels in float32 on the CPU, and on ATen's
// otherwise. docs/reference/layers.md gives the full rules.
namespace attnops {

///     attnops::linear(x, weight, bias, FusedLinearOptions().activation("silu").gated(true));
struct FusedLinearOptions {
  /// "none", "relu", "gelu", "gelu_tanh" or "silu".
  TORCH_ARG(std::string, activation) = "none";
  /// Whether the first half of the outputs is activated, and then multiplies the second half.
  TORCH_ARG(bool, gated) = false;
  /// What pack_weight gave for this weight, or for one of which it is a run of rows.
  TORCH_ARG(at::Tensor, packed);
};

/// input (..., I), weight (O, I) and an optional bias (O) -> (..., O), or (..., O / 2) if gated.
ATTNOPS_API at::Tensor linear(const at::Tensor& input, const at::Tensor& weight,
                              const at::Tensor& bias = {}, const FusedLinearOptions& options = {});

/// A tensor of no elements that carries a copy of `weight`, in the order that the kernels read it.
/// `precision` is "float32", "bfloat16" or "int8". Any write to the weight drops the copy.
ATTNOPS_API at::Tensor pack_weight(const at::Tensor& weight, std::string_view precision = "float32",
                                   bool gated = false);

/// The size of the copy that `packed` carries, or 0 if it has none any more.
ATTNOPS_API int64_t packed_size(const at::Tensor& packed);

/// These normalize the last axis of input (..., E). weight and bias are (E).
ATTNOPS_API at::Tensor layer_norm(const at::Tensor& input, const at::Tensor& weight,
                                  const at::Tensor& bias = {}, double eps = 1e-5);
ATTNOPS_API at::Tensor rms_norm(const at::Tensor& input, const at::Tensor& weight,
                                double eps = 1e-5);

}  // namespace attnops

#include "nn/linear.h"

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace attnops::nn::detail {
namespace {

/// Below this, oneDNN's greater cost for each call outweighs its speed.
constexpr int64_t kLeastWeights = int64_t{256} * 256;

bool is_plain_float(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat;
}

}  // namespace

// A decoding step is mostly products of a few rows with large weights. MKL, which at::linear calls,
// takes up to three times as long over them on AMD's CPUs.
at::Tensor linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias) {
  // The operator that torch.compile uses. It has no derivative and no autocast rule.
  static const auto onednn =
      c10::Dispatcher::singleton().findSchema({"mkldnn::_linear_pointwise", ""});
  const bool suits = onednn && at::hasMKL() && at::globalContext().userEnabledMkldnn() &&
                     !at::GradMode::is_enabled() && !at::autocast::is_autocast_enabled(at::kCPU) &&
                     is_plain_float(input) && is_plain_float(weight) && weight.is_contiguous() &&
                     weight.numel() >= kLeastWeights && input.numel() > 0 &&
                     (!bias.defined() || (is_plain_float(bias) && bias.is_contiguous()));
  if (!suits) {
    return at::linear(input, weight, bias);
  }
  c10::Stack stack{input,
                   weight,
                   bias.defined() ? c10::IValue(bias) : c10::IValue(),
                   "none",
                   c10::List<std::optional<at::Scalar>>(),
                   ""};
  onednn->callBoxed(stack);
  return std::move(stack.back()).toTensor();
}

}  // namespace attnops::nn::detail

#pragma once

#include <ATen/core/Tensor.h>

#include "attnops/nn/loss.h"
#include "nn/checks.h"

namespace attnops::nn::detail {

/// logits = features weight^T + bias. The weight is (V, E), and the bias is (V) or undefined.
struct OutputLayer {
  at::Tensor weight, bias;
  at::Tensor packed{};  // the copy that `forward` would use, if any
};

/// A model's output layer and the cross-entropy of its logits, as one step that never holds all
/// the logits. It is built before the model runs, so that a bad argument costs nothing.
class OutputLoss {
 public:
  /// `labels` has one for each of `tokens`, (B, T), which `padding` marks.
  OutputLoss(const Checks& checks, const OutputLayer& layer, Argument tokens,
             const Padding& padding, const at::Tensor& labels, const LossOptions& options);

  /// features (B, T, E) -> the loss, in float32 or for float64 weights in float64.
  at::Tensor operator()(const at::Tensor& features) const;

 private:
  Checks checks_;
  OutputLayer layer_;
  LossOptions options_;
  at::Tensor positions_;  // (N): those that count, in the flattened batch
  at::Tensor labels_;     // (N), int64
};

}  // namespace attnops::nn::detail

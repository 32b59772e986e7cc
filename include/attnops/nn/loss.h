#pragma once

#include <torch/arg.h>

#include <cstdint>

namespace attnops::nn {

/// For a model's `loss`, which is the cross-entropy of its logits. The defaults are PyTorch's.
struct LossOptions {
  /// A position with this label is left out, as a padded one is.
  TORCH_ARG(int64_t, ignore_index) = -100;
  /// This share of each label's probability is spread evenly over the vocabulary.
  TORCH_ARG(double, label_smoothing) = 0.0;
  /// True gives the mean over the positions that count, or 0 if none does. False gives their sum.
  TORCH_ARG(bool, average) = true;
};

}  // namespace attnops::nn

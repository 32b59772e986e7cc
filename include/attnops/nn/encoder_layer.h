#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/linear.h>

#include <memory>
#include <ostream>

#include "attnops/export.h"
#include "attnops/nn/layer_options.h"
#include "attnops/nn/masks.h"
#include "attnops/nn/multihead_attention.h"

namespace attnops::nn {

/// Self-attention, then a feed-forward block, each with a residual and a norm. The
/// parameters have the names and shapes of those of Python's torch.nn.TransformerEncoderLayer.
class ATTNOPS_API EncoderLayerImpl : public torch::nn::Cloneable<EncoderLayerImpl> {
 public:
  explicit EncoderLayerImpl(LayerOptions module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// source (B, S, E) -> (B, S, E).
  at::Tensor forward(const at::Tensor& source, const SequenceMasks& masks = {});

  LayerOptions options;

 private:
  MultiheadAttention self_attn_{nullptr};
  torch::nn::Linear linear1_{nullptr};
  torch::nn::Linear linear2_{nullptr};
  std::shared_ptr<detail::Norm> norm1_;
  std::shared_ptr<detail::Norm> norm2_;
};

TORCH_MODULE(EncoderLayer);

}  // namespace attnops::nn

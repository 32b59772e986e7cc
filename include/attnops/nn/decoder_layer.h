#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include <ostream>

#include "attnops/export.h"
#include "attnops/nn/layer_options.h"
#include "attnops/nn/masks.h"
#include "attnops/nn/multihead_attention.h"

namespace attnops::nn {

/// Causal self-attention, attention to the encoder's output, then a ReLU feed-forward block, each
/// with a residual and a LayerNorm. The parameters have the names and shapes of those of Python's
/// torch.nn.TransformerDecoderLayer.
class ATTNOPS_API DecoderLayerImpl : public torch::nn::Cloneable<DecoderLayerImpl> {
 public:
  explicit DecoderLayerImpl(const LayerOptions& module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// target (B, T, E), memory (B, S, E) -> (B, T, E).
  at::Tensor forward(const at::Tensor& target, const at::Tensor& memory,
                     const SequenceMasks& masks = {});

  LayerOptions options;

 private:
  MultiheadAttention self_attn_{nullptr};
  MultiheadAttention multihead_attn_{nullptr};
  torch::nn::Linear linear1_{nullptr};
  torch::nn::Linear linear2_{nullptr};
  torch::nn::LayerNorm norm1_{nullptr};
  torch::nn::LayerNorm norm2_{nullptr};
  torch::nn::LayerNorm norm3_{nullptr};
};

TORCH_MODULE(DecoderLayer);

}  // namespace attnops::nn

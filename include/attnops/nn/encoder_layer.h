#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_module_holder.h>
#include <torch/nn/modules/linear.h>

#include <ostream>

#include "attnops/export.h"
#include "attnops/nn/layer_options.h"
#include "attnops/nn/masks.h"
#include "attnops/nn/multihead_attention.h"
#include "attnops/nn/norm.h"
#include "attnops/nn/packed_weights.h"

namespace attnops::nn {

/// Self-attention, then a feed-forward block, each with a residual and a norm. The
/// parameters have the names and shapes of those of Python's torch.nn.TransformerEncoderLayer.
class ATTNOPS_API EncoderLayerImpl : public detail::Packable<EncoderLayerImpl> {
 public:
  explicit EncoderLayerImpl(LayerOptions module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// source (B, S, E) -> (B, S, E).
  at::Tensor forward(const at::Tensor& source, const SequenceMasks& masks = {});

  /// As Encoder's.
  at::Tensor step(const at::Tensor& source, RaggedCache& cache, const at::Tensor& lengths = {});

  LayerOptions options;
  MultiheadAttention self_attn{nullptr};
  torch::nn::Linear linear1{nullptr};
  torch::nn::Linear linear2{nullptr};
  Norm norm1{nullptr};
  Norm norm2{nullptr};
  std::shared_ptr<detail::Adapters> lora;  // after add_lora

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(SequenceMasks())})

 private:
  void check_parts() const override;
  std::vector<detail::Matrix> matrices() const override;

  LayerOptions built_with_;
};

TORCH_MODULE(EncoderLayer);

}  // namespace attnops::nn

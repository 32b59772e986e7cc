#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_module_holder.h>
#include <torch/nn/modules/linear.h>

#include <cstdint>
#include <ostream>

#include "attnops/export.h"
#include "attnops/nn/cache.h"
#include "attnops/nn/layer_options.h"
#include "attnops/nn/masks.h"
#include "attnops/nn/multihead_attention.h"
#include "attnops/nn/norm.h"
#include "attnops/nn/packed_weights.h"

namespace attnops::nn {

/// Causal self-attention, attention to the encoder's output, then a feed-forward block, each
/// with a residual and a norm. The parameters have the names and shapes of those of Python's
/// torch.nn.TransformerDecoderLayer.
class ATTNOPS_API DecoderLayerImpl : public detail::Packable<DecoderLayerImpl> {
 public:
  explicit DecoderLayerImpl(LayerOptions module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// target (B, T, E), memory (B, S, E) -> (B, T, E).
  at::Tensor forward(const at::Tensor& target, const at::Tensor& memory,
                     const SequenceMasks& masks = {});

  /// These two are as Decoder's.
  DecoderCache make_cache(const at::Tensor& memory, int64_t capacity = 0,
                          const SequenceMasks& masks = {}, int64_t beams = 1);
  Attended step(const at::Tensor& target, DecoderCache& cache, bool with_weights = false,
                const at::Tensor& lengths = {});

  LayerOptions options;
  MultiheadAttention self_attn{nullptr};
  MultiheadAttention multihead_attn{nullptr};
  torch::nn::Linear linear1{nullptr};
  torch::nn::Linear linear2{nullptr};
  Norm norm1{nullptr};
  Norm norm2{nullptr};
  Norm norm3{nullptr};
  std::shared_ptr<detail::Adapters> lora;  // after add_lora

 protected:
  FORWARD_HAS_DEFAULT_ARGS({2, torch::nn::AnyValue(SequenceMasks())})

 private:
  void check_parts() const override;
  std::vector<detail::Matrix> matrices() const override;

  LayerOptions built_with_;
};

TORCH_MODULE(DecoderLayer);

}  // namespace attnops::nn

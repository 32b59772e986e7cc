#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/normalization.h>

#include <ostream>

#include "attnops/export.h"
#include "attnops/nn/layer_options.h"
#include "attnops/nn/masks.h"

namespace attnops::nn {

/// A stack of DecoderLayer and a final LayerNorm, like the decoder of Python's
/// torch.nn.Transformer.
class ATTNOPS_API DecoderImpl : public torch::nn::Cloneable<DecoderImpl> {
 public:
  explicit DecoderImpl(const StackOptions& module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// target (B, T, E), memory (B, S, E) -> (B, T, E).
  at::Tensor forward(const at::Tensor& target, const at::Tensor& memory,
                     const SequenceMasks& masks = {});

  StackOptions options;

 private:
  torch::nn::ModuleList layers_{nullptr};
  torch::nn::LayerNorm norm_{nullptr};
};

TORCH_MODULE(Decoder);

}  // namespace attnops::nn

#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/container/modulelist.h>

#include <memory>
#include <ostream>

#include "attnops/export.h"
#include "attnops/nn/layer_options.h"
#include "attnops/nn/masks.h"

namespace attnops::nn {

/// A stack of EncoderLayer and a final norm, like the encoder of Python's
/// torch.nn.Transformer.
class ATTNOPS_API EncoderImpl : public torch::nn::Cloneable<EncoderImpl> {
 public:
  explicit EncoderImpl(StackOptions module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// source (B, S, E) -> (B, S, E).
  at::Tensor forward(const at::Tensor& source, const SequenceMasks& masks = {});

  StackOptions options;

 private:
  torch::nn::ModuleList layers_{nullptr};
  std::shared_ptr<detail::Norm> norm_;
};

TORCH_MODULE(Encoder);

}  // namespace attnops::nn

#pragma once

#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_module_holder.h>
#include <torch/nn/modules/container/modulelist.h>

#include <ostream>

#include "attnops/export.h"
#include "attnops/nn/cache.h"
#include "attnops/nn/layer_options.h"
#include "attnops/nn/masks.h"
#include "attnops/nn/norm.h"
#include "attnops/nn/storable.h"

namespace attnops::nn {

/// A stack of EncoderLayer and a final norm, like the encoder of Python's
/// torch.nn.Transformer.
class ATTNOPS_API EncoderImpl : public detail::Storable<EncoderImpl> {
 public:
  explicit EncoderImpl(StackOptions module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// source (B, S, E) -> (B, S, E).
  at::Tensor forward(const at::Tensor& source, const SequenceMasks& masks = {});

  /// What `forward` with source_is_causal gives for the next positions, (N, T, E), which it adds to
  /// the cache. `lengths` (N) count the real ones. Records no gradient.
  at::Tensor step(const at::Tensor& source, RaggedCache& cache, const at::Tensor& lengths = {});

  StackOptions options;
  torch::nn::ModuleList layers{nullptr};
  Norm norm{nullptr};  // if final_norm

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(SequenceMasks())})

 private:
  void check_parts() const override;
  void separate_shared() override;
  void join_shared() override;

  StackOptions built_with_;
};

TORCH_MODULE(Encoder);

}  // namespace attnops::nn

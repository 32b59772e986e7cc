#pragma once

#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_module_holder.h>
#include <torch/nn/modules/container/modulelist.h>

#include <cstdint>
#include <ostream>

#include "attnops/export.h"
#include "attnops/nn/cache.h"
#include "attnops/nn/layer_options.h"
#include "attnops/nn/masks.h"
#include "attnops/nn/norm.h"
#include "attnops/nn/storable.h"

namespace attnops::nn {

/// A stack of DecoderLayer and a final norm, like the decoder of Python's
/// torch.nn.Transformer.
class ATTNOPS_API DecoderImpl : public detail::Storable<DecoderImpl> {
 public:
  explicit DecoderImpl(StackOptions module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// target (B, T, E), memory (B, S, E) -> (B, T, E).
  at::Tensor forward(const at::Tensor& target, const at::Tensor& memory,
                     const SequenceMasks& masks = {});

  /// A cache with `beams` empty rows for each sample of the memory. `capacity` is a hint of how
  /// long they will get.
  DecoderCache make_cache(const at::Tensor& memory, int64_t capacity = 0,
                          const SequenceMasks& masks = {}, int64_t beams = 1);

  /// What `forward` gives for the next positions of the cache's N rows, (N, T, E), and on request
  /// the last layer's mean weights on the memory, (N, T, S). `lengths` (N) count the real
  /// positions. Records no gradient.
  Attended step(const at::Tensor& target, DecoderCache& cache, bool with_weights = false,
                const at::Tensor& lengths = {});

  StackOptions options;
  torch::nn::ModuleList layers{nullptr};
  Norm norm{nullptr};  // if final_norm

 protected:
  FORWARD_HAS_DEFAULT_ARGS({2, torch::nn::AnyValue(SequenceMasks())})

 private:
  void check_parts() const override;
  void separate_shared() override;
  void join_shared() override;

  StackOptions built_with_;
};

TORCH_MODULE(Decoder);

}  // namespace attnops::nn

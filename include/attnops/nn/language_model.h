#pragma once

#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_module_holder.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include <cstdint>
#include <optional>
#include <ostream>
#include <utility>

#include "attnops/export.h"
#include "attnops/nn/cache.h"
#include "attnops/nn/encoder.h"
#include "attnops/nn/generation.h"
#include "attnops/nn/loss.h"
#include "attnops/nn/packed_weights.h"
#include "attnops/nn/position_embedding.h"

namespace attnops::nn {

struct LanguageModelOptions {
  LanguageModelOptions(int64_t vocab_size, LayerOptions layer)
      : vocab_size_(vocab_size), layer_(std::move(layer)) {}

  /// V. Tokens run from 0 to V - 1.
  TORCH_ARG(int64_t, vocab_size);
  /// For every layer. Its dropout also applies to the embeddings.
  TORCH_ARG(LayerOptions, layer);
  TORCH_ARG(int64_t, num_layers) = 6;
  /// Added to the embeddings. Default: sinusoidal, or none if the layers have relative positions.
  TORCH_ARG(std::optional<AbsolutePositions>, positions);
  /// The longest sequence, if the positions are learned.
  TORCH_ARG(int64_t, max_length) = 512;
  /// The logits come from the embeddings, with no output layer.
  TORCH_ARG(bool, tie_output) = false;
  /// Multiplies the embeddings by sqrt(E). The logits are never scaled.
  TORCH_ARG(bool, scale_embeddings) = true;

 public:
  bool operator==(const LanguageModelOptions&) const = default;
};

/// A decoder-only Transformer: embeddings with positions, a causal stack of layers, and an output
/// projection. Tokens are int32 or int64. `lengths` (B) count the real ones, which come first; the
/// others may have any value.
class ATTNOPS_API LanguageModelImpl : public detail::Packable<LanguageModelImpl> {
 public:
  explicit LanguageModelImpl(LanguageModelOptions module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// tokens (B, T) -> (B, T, V), the logits of the token after each.
  at::Tensor forward(const at::Tensor& tokens, const at::Tensor& lengths = {});

  /// The cross-entropy of `forward`'s logits for labels (B, T), without the padded positions. It
  /// never holds all the logits, and has no second derivative.
  at::Tensor loss(const at::Tensor& tokens, const at::Tensor& labels,
                  const at::Tensor& lengths = {}, const LossOptions& loss_options = {});

  /// Continues each of prompts (B, T), as `search` does. Dropout must be off.
  Hypotheses generate(const at::Tensor& prompts, const GenerationOptions& generation,
                      const at::Tensor& lengths = {});

  /// Goes on from a cache of B rows: row b's prompt, of at least 1 token, follows what it holds.
  /// Afterwards row b * n + i holds all that and the whole of output i. If the search fails, the
  /// cache is as it was.
  Hypotheses generate(const at::Tensor& prompts, const GenerationOptions& generation,
                      RaggedCache& cache, const at::Tensor& lengths = {});

  /// Adds tokens (N, T), at least 1 for each row, to the cache's N rows. Gives (N, V), the logits
  /// of the token after each row's last. Records no gradient.
  at::Tensor step(const at::Tensor& tokens, RaggedCache& cache, const at::Tensor& lengths = {});

  LanguageModelOptions options;
  torch::nn::Embedding embedding{nullptr};
  PositionEmbedding positions{nullptr};
  Encoder stack{nullptr};
  torch::nn::Linear output{nullptr};  // unless tied

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())})

 private:
  void check_parts() const override;
  std::vector<detail::Matrix> matrices() const override;

  class Decoding;

  at::Tensor look_up(const at::Tensor& tokens);
  /// `forward` up to the stack's output, (B, T, E).
  at::Tensor decoded(const at::Tensor& tokens, const at::Tensor& lengths);
  at::Tensor logits(const at::Tensor& features);

  LanguageModelOptions built_with_;
};

TORCH_MODULE(LanguageModel);

}  // namespace attnops::nn

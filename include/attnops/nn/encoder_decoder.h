#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_module_holder.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <ostream>
#include <utility>

#include "attnops/export.h"
#include "attnops/nn/cache.h"
#include "attnops/nn/decoder.h"
#include "attnops/nn/encoder.h"
#include "attnops/nn/generation.h"
#include "attnops/nn/layer_options.h"
#include "attnops/nn/loss.h"
#include "attnops/nn/masks.h"
#include "attnops/nn/packed_weights.h"
#include "attnops/nn/position_embedding.h"
#include "attnops/nn/search.h"

namespace attnops::nn {

struct EncoderDecoderOptions {
  EncoderDecoderOptions(int64_t source_vocab_size, int64_t target_vocab_size, LayerOptions layer)
      : source_vocab_size_(source_vocab_size),
        target_vocab_size_(target_vocab_size),
        layer_(std::move(layer)) {}

  /// Source tokens run from 0 to source_vocab_size - 1.
  TORCH_ARG(int64_t, source_vocab_size);
  /// V. Target tokens run from 0 to V - 1, the caller's start and end tokens among them.
  TORCH_ARG(int64_t, target_vocab_size);
  /// For every layer of both stacks. Its dropout also applies to the embeddings.
  TORCH_ARG(LayerOptions, layer);
  TORCH_ARG(int64_t, num_encoder_layers) = 6;
  TORCH_ARG(int64_t, num_decoder_layers) = 6;
  /// Added to the embeddings. Default: sinusoidal, or none if the layers have relative positions.
  TORCH_ARG(std::optional<AbsolutePositions>, positions);
  /// The longest source and target, if the positions are learned.
  TORCH_ARG(int64_t, max_length) = 512;
  /// The source uses the target's embeddings, so the vocabularies must have one size.
  TORCH_ARG(bool, share_embeddings) = false;
  /// The logits come from the target's embeddings, with no output layer.
  TORCH_ARG(bool, tie_output) = false;
  /// Multiplies the embeddings by sqrt(E). Without it, tied logits are divided by that, as in T5.
  TORCH_ARG(bool, scale_embeddings) = true;
  /// False leaves that division out.
  TORCH_ARG(bool, scale_tied_logits) = true;
  /// F. The source is then vectors, (B, S, F), and source_vocab_size must be 0. Unless F is E, they
  /// pass through a linear map. They are never scaled.
  TORCH_ARG(std::optional<int64_t>, source_dim);
  /// The longest source, if the positions are learned. Default: max_length.
  TORCH_ARG(std::optional<int64_t>, max_source_length);
  /// In place of that linear map, the vectors pass through two convolutions of width 3, each with a
  /// GELU, as in Whisper. The second has stride 2, so the memory has (S + 1) / 2 positions, which
  /// are what max_source_length counts. The source then takes no lengths and no mask.
  TORCH_ARG(bool, source_convolutions) = false;
  /// A norm follows the sum of the embeddings and their positions, as in BART.
  TORCH_ARG(bool, embedding_norm) = false;
  /// Whether a norm follows each stack's last layer.
  TORCH_ARG(bool, final_norm) = true;
  /// With tie_output, a learned bias is added to the logits.
  TORCH_ARG(bool, tied_output_bias) = false;

 public:
  bool operator==(const EncoderDecoderOptions&) const = default;
};

/// A Transformer from tokens to logits: embeddings with positions, an Encoder, a Decoder
/// and an output projection. Tokens are int32 or int64; those in padding may have any value.
class ATTNOPS_API EncoderDecoderImpl : public detail::Packable<EncoderDecoderImpl> {
 public:
  explicit EncoderDecoderImpl(EncoderDecoderOptions module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// source (B, S), target (B, T) -> logits (B, T, V): decode(target, encode(source)).
  at::Tensor forward(const at::Tensor& source, const at::Tensor& target,
                     const SequenceMasks& masks = {});

  /// source (B, S) -> memory (B, S, E).
  at::Tensor encode(const at::Tensor& source, const SequenceMasks& masks = {});

  /// target (B, T), memory (B, S, E) -> (B, T, V), the logits of the token after each target token.
  at::Tensor decode(const at::Tensor& target, const at::Tensor& memory,
                    const SequenceMasks& masks = {});

  /// The cross-entropy of `forward`'s logits for labels (B, T), without the padded positions. It
  /// never holds all the logits, and has no second derivative.
  at::Tensor loss(const at::Tensor& source, const at::Tensor& target, const at::Tensor& labels,
                  const SequenceMasks& masks = {}, const LossOptions& loss_options = {});

  /// One output for each source: the best that the search finds, or a sample. Dropout must be off.
  Generated generate(const at::Tensor& source, const SearchOptions& search,
                     const SequenceMasks& masks = {});

  /// Goes on from a cache of B rows: row b's prompt, of at least 1 token, follows what it holds.
  /// Afterwards row b * n + i holds all that and the whole of output i. If the search fails, the
  /// cache is as it was.
  Hypotheses generate(const at::Tensor& prompts, const GenerationOptions& generation,
                      DecoderCache& cache, const at::Tensor& lengths = {});

  /// Encodes the source for any number of calls of `search`, whose prompts start the B outputs. It
  /// refers to this model. Dropout must be off.
  std::unique_ptr<Searchable> searchable(const at::Tensor& source, const SequenceMasks& masks = {});

  /// Encodes source (B, S) into a cache with `beams` empty rows for each sample. `capacity` is a
  /// hint of how long they will get.
  DecoderCache make_cache(const at::Tensor& source, int64_t capacity = 0,
                          const SequenceMasks& masks = {}, int64_t beams = 1);

  /// The next tokens of the cache's N rows, (N, T) -> their logits (N, T, V) and, on request, their
  /// alignment (N, T, S). `lengths` (N) count the real tokens. Records no gradient.
  Attended step(const at::Tensor& target, DecoderCache& cache, bool with_weights = false,
                const at::Tensor& lengths = {});

  EncoderDecoderOptions options;
  torch::nn::Embedding source_embedding{nullptr};  // for tokens, unless shared
  torch::nn::Linear source_projection{nullptr};    // for vectors of another width
  torch::nn::Embedding target_embedding{nullptr};
  PositionEmbedding source_positions{nullptr};
  PositionEmbedding target_positions{nullptr};
  Norm source_norm{nullptr}, target_norm{nullptr};  // with embedding_norm
  Encoder encoder{nullptr};
  Decoder decoder{nullptr};
  torch::nn::Linear output{nullptr};  // unless tied
  at::Tensor output_bias;             // (V), with tied_output_bias
  /// (E, F, 3), (E), (E, E, 3) and (E), with source_convolutions.
  at::Tensor conv1_weight, conv1_bias, conv2_weight, conv2_bias;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({2, torch::nn::AnyValue(SequenceMasks())})

 private:
  void check_parts() const override;
  detail::TensorMembers tensor_members() const override;
  std::vector<detail::Matrix> matrices() const override;

  class Decoding;

  at::Tensor look_up(torch::nn::Embedding& table, const at::Tensor& tokens) const;
  /// A stack's input, from embeddings that have their positions.
  at::Tensor stack_input(const at::Tensor& x, Norm& norm) const;
  /// (B, S, F) -> (B, (S + 1) / 2, E).
  at::Tensor convolve(const at::Tensor& source) const;
  void check_source(const at::Tensor& source);
  void check_pair(const at::Tensor& source, const at::Tensor& target);
  /// `decode` up to the decoder's output, (B, T, E).
  at::Tensor decoded(const at::Tensor& target, const at::Tensor& memory,
                     const SequenceMasks& masks);
  at::Tensor scaled_for_output(const at::Tensor& features) const;
  at::Tensor logits(const at::Tensor& features);
  torch::nn::Embedding& source_table();

  EncoderDecoderOptions built_with_;
};

TORCH_MODULE(EncoderDecoder);

}  // namespace attnops::nn

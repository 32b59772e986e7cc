#pragma once

#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_module_holder.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/rnn.h>

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>

#include "attnops/export.h"
#include "attnops/nn/cache.h"
#include "attnops/nn/generation.h"
#include "attnops/nn/loss.h"
#include "attnops/nn/masks.h"
#include "attnops/nn/multihead_attention.h"
#include "attnops/nn/search.h"
#include "attnops/nn/storable.h"

namespace attnops::nn {
namespace detail {
class Placement;
struct Sources;
}  // namespace detail

struct RecurrentEncoderDecoderOptions {
  RecurrentEncoderDecoderOptions(int64_t source_vocab_size, int64_t target_vocab_size,
                                 int64_t hidden_size)
      : source_vocab_size_(source_vocab_size),
        target_vocab_size_(target_vocab_size),
        hidden_size_(hidden_size) {}

  TORCH_ARG(int64_t, source_vocab_size);
  TORCH_ARG(int64_t, target_vocab_size);
  /// The width of the decoder's state and of a context. Even: each direction of the encoder has
  /// half.
  TORCH_ARG(int64_t, hidden_size);
  /// The width of the embeddings and of the layer before the logits. Default: hidden_size.
  TORCH_ARG(std::optional<int64_t>, embed_dim);
  /// "dot", "cosine" or "additive". With none, every step gets one fixed context.
  TORCH_ARG(std::optional<std::string>, score) = "additive";
  TORCH_ARG(int64_t, num_heads) = 1;
  /// In training, applies to the embeddings and to the layer before the logits.
  TORCH_ARG(double, dropout) = 0.0;

 public:
  bool operator==(const RecurrentEncoderDecoderOptions&) const = default;
};

/// A bidirectional GRU encoder, and a GRU decoder that takes a fresh context at each step:
///
///     C_i = attention(s_{i-1}, memory)
///     s_i = GRU([y_{i-1}, C_i], s_{i-1})
///     logits_i = output(tanh(readout([s_i, C_i, y_{i-1}])))
///
/// The fixed context C joins the encoder's two last states, and s_0 = tanh(bridge(C)). The methods
/// are as EncoderDecoder's.
class ATTNOPS_API RecurrentEncoderDecoderImpl
    : public detail::Storable<RecurrentEncoderDecoderImpl> {
 public:
  explicit RecurrentEncoderDecoderImpl(RecurrentEncoderDecoderOptions module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  at::Tensor forward(const at::Tensor& source, const at::Tensor& target,
                     const SequenceMasks& masks = {});
  at::Tensor loss(const at::Tensor& source, const at::Tensor& target, const at::Tensor& labels,
                  const SequenceMasks& masks = {}, const LossOptions& loss_options = {});
  Generated generate(const at::Tensor& source, const SearchOptions& search,
                     const SequenceMasks& masks = {});
  Hypotheses generate(const at::Tensor& prompts, const GenerationOptions& generation,
                      RecurrentCache& cache, const at::Tensor& lengths = {});
  std::unique_ptr<Searchable> searchable(const at::Tensor& source, const SequenceMasks& masks = {});
  RecurrentCache make_cache(const at::Tensor& source, const SequenceMasks& masks = {},
                            int64_t beams = 1);
  Attended step(const at::Tensor& target, RecurrentCache& cache, bool with_weights = false,
                const at::Tensor& lengths = {});

  RecurrentEncoderDecoderOptions options;
  torch::nn::Embedding source_embedding{nullptr};
  torch::nn::Embedding target_embedding{nullptr};
  torch::nn::GRUCell forward_encoder{nullptr};
  torch::nn::GRUCell backward_encoder{nullptr};
  torch::nn::Linear bridge{nullptr};
  MultiheadAttention attention{nullptr};  // if there is a score
  torch::nn::GRUCell decoder{nullptr};
  torch::nn::Linear readout{nullptr};
  torch::nn::Linear output{nullptr};

 protected:
  FORWARD_HAS_DEFAULT_ARGS({2, torch::nn::AnyValue(SequenceMasks())})

 private:
  void check_parts() const override;

  class Decoding;
  struct Decoded;

  detail::Sources encode(const at::Tensor& source, const SequenceMasks& masks);
  /// target (N, T), after `state`. Row i reads the source in whose line of `grid` it lies.
  Decoded decode(const at::Tensor& target, const at::Tensor& is_real, at::Tensor state,
                 const at::Tensor& summary, const detail::Sources& sources,
                 const detail::Placement& grid, bool with_weights);
  /// `forward` up to the input of `readout`.
  at::Tensor decoded(const at::Tensor& source, const at::Tensor& target,
                     const SequenceMasks& masks);
  /// From there to the input of `output`.
  at::Tensor read_out(const at::Tensor& features);
  at::Tensor logits(const at::Tensor& features);

  RecurrentEncoderDecoderOptions built_with_;
};

TORCH_MODULE(RecurrentEncoderDecoder);

}  // namespace attnops::nn

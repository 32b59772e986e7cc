#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include <cstdint>
#include <ostream>

#include "attnops/export.h"
#include "attnops/nn/decoder.h"
#include "attnops/nn/encoder.h"
#include "attnops/nn/layer_options.h"
#include "attnops/nn/masks.h"

namespace attnops::nn {

struct EncoderDecoderOptions {
  EncoderDecoderOptions(int64_t source_vocab_size, int64_t target_vocab_size,
                        const LayerOptions& layer)
      : source_vocab_size_(source_vocab_size),
        target_vocab_size_(target_vocab_size),
        layer_(layer) {}

  /// Source tokens run from 0 to source_vocab_size - 1.
  TORCH_ARG(int64_t, source_vocab_size);
  /// V. Target tokens run from 0 to V - 1, the caller's start and end tokens among them.
  TORCH_ARG(int64_t, target_vocab_size);
  /// For every layer of both stacks. Its dropout also applies to the embeddings.
  TORCH_ARG(LayerOptions, layer);
  TORCH_ARG(int64_t, num_encoder_layers) = 6;
  TORCH_ARG(int64_t, num_decoder_layers) = 6;
};

/// A Transformer from tokens to logits: embeddings with sinusoidal positions, an Encoder, a Decoder
/// and an output projection. Tokens are int32 or int64; those in padding may have any value.
class ATTNOPS_API EncoderDecoderImpl : public torch::nn::Cloneable<EncoderDecoderImpl> {
 public:
  explicit EncoderDecoderImpl(const EncoderDecoderOptions& module_options);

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

  EncoderDecoderOptions options;

 private:
  at::Tensor embed(torch::nn::Embedding& embedding, const at::Tensor& tokens) const;

  torch::nn::Embedding source_embedding_{nullptr};
  torch::nn::Embedding target_embedding_{nullptr};
  Encoder encoder_{nullptr};
  Decoder decoder_{nullptr};
  torch::nn::Linear output_{nullptr};
};

TORCH_MODULE(EncoderDecoder);

}  // namespace attnops::nn

#pragma once

#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_module_holder.h>
#include <torch/nn/modules/embedding.h>

#include <cstdint>
#include <optional>
#include <ostream>
#include <utility>

#include "attnops/export.h"
#include "attnops/nn/encoder.h"
#include "attnops/nn/norm.h"

namespace attnops::nn {

struct TokenEncoderOptions {
  TokenEncoderOptions(int64_t vocab_size, LayerOptions layer)
      : vocab_size_(vocab_size), layer_(std::move(layer)) {}

  /// Tokens run from 0 to vocab_size - 1.
  TORCH_ARG(int64_t, vocab_size);
  /// For every layer. Its dropout also applies to the embeddings.
  TORCH_ARG(LayerOptions, layer);
  TORCH_ARG(int64_t, num_layers) = 6;
  /// The rows of the table of positions.
  TORCH_ARG(int64_t, num_positions) = 512;
  /// A token's type says which of several texts in its row it belongs to.
  TORCH_ARG(int64_t, num_types) = 2;
  /// Counts positions as RoBERTa does: from this token's number plus 1. That token itself is not
  /// counted, and has its number as its position.
  TORCH_ARG(std::optional<int64_t>, padding_token);

 public:
  bool operator==(const TokenEncoderOptions&) const = default;
};

/// An encoder like BERT: the norm of each token's embedding, position and type, and then a stack of
/// layers. That ends with a norm if they are norm_first.
class ATTNOPS_API TokenEncoderImpl : public detail::Storable<TokenEncoderImpl> {
 public:
  explicit TokenEncoderImpl(TokenEncoderOptions module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// tokens (B, T) -> (B, T, E). `lengths` (B) count the real tokens, which come first; the others
  /// may have any value. `types` is like the tokens, and is all 0 by default.
  at::Tensor forward(const at::Tensor& tokens, const at::Tensor& lengths = {},
                     const at::Tensor& types = {});

  /// The greatest T.
  int64_t max_length() const;

  TokenEncoderOptions options;
  torch::nn::Embedding embedding{nullptr};
  torch::nn::Embedding position_embedding{nullptr};
  torch::nn::Embedding type_embedding{nullptr};
  Norm norm{nullptr};
  Encoder stack{nullptr};

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())},
                           {2, torch::nn::AnyValue(at::Tensor())})

 private:
  void check_parts() const override;

  TokenEncoderOptions built_with_;
};

TORCH_MODULE(TokenEncoder);

}  // namespace attnops::nn

#pragma once

#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "attnops/models/pretrained.h"
#include "attnops/nn/token_encoder.h"

namespace attnops::models {

/// How the tokens' vectors become one for the text.
enum class Pooling : uint8_t { kMean, kFirst, kMax };

/// A BERT or a RoBERTa, without the head of any task.
class ATTNOPS_API TextEncoder : public Pretrained {
 public:
  explicit TextEncoder(const std::string& folder, const LoadOptions& options = {});

  /// A vector for each text, (texts, E). It records a gradient only in training mode.
  at::Tensor embed(const std::vector<std::string>& texts);

  nn::TokenEncoder network{nullptr};
  /// These three are those of the folder's files for sentence-transformers, if it has any.
  Pooling pooling() const { return pooling_; }
  /// Whether each vector is given a length of 1.
  bool normalizes() const { return normalizes_; }
  /// A longer text is cut, with a warning. With none, a text that does not fit is refused.
  std::optional<int64_t> max_tokens() const { return max_tokens_; }

 private:
  TextEncoder(detail::Checkpoint&& file, const LoadOptions& options);
  const torch::nn::Module& module() const override { return *network; }
  void read_sentence_settings(detail::Checkpoint& file);
  at::Tensor embed_batch(const std::vector<Tokens>& texts);

  Pooling pooling_ = Pooling::kMean;
  bool normalizes_ = false;
  std::optional<int64_t> max_tokens_;
  std::exception_ptr fault_;  // in those files, which the network itself does not need
};

}  // namespace attnops::models

#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "attnops/models/pretrained.h"
#include "attnops/models/search_settings.h"
#include "attnops/nn/encoder_decoder.h"

namespace attnops::models {

/// A T5 or a BART.
class ATTNOPS_API TextToText : public Pretrained {
 public:
  explicit TextToText(const std::string& folder, const LoadOptions& options = {});

  /// The output for each text, which are one batch. With num_outputs, each has that many in a row.
  std::vector<std::string> generate(const std::vector<std::string>& texts,
                                    const nn::GenerationOptions& options);
  /// The same with search.options().
  std::vector<std::string> generate(const std::vector<std::string>& texts);

  /// A text's tokens, which must fit the model's positions.
  Tokens tokens_of(std::string_view text) const;
  Example example(std::string_view source, std::string_view target) const;
  /// The mean cross-entropy of the outputs' tokens.
  at::Tensor loss(std::span<const Example> examples);

  nn::EncoderDecoder network{nullptr};
  SearchSettings search;
  /// The decoder's first input in a search.
  int64_t start_token = 0;

 private:
  TextToText(detail::Checkpoint&& file, const LoadOptions& options);
  const torch::nn::Module& module() const override { return *network; }
  nn::Hypotheses search_from(const std::vector<std::string>& texts,
                             const nn::GenerationOptions& options);

  int64_t training_start_ = 0;  // transformers trains with config.json's
};

}  // namespace attnops::models

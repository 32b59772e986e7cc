#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <vector>

#include "attnops/export.h"
#include "attnops/nn/generation.h"

namespace attnops::models {
namespace detail {
class Settings;
}  // namespace detail

/// What a checkpoint asks of a search over its model.
class ATTNOPS_API SearchSettings {
 public:
  SearchSettings() = default;
  /// For a model with that many tokens, whose sequences may be `context` long.
  SearchSettings(const detail::Settings& file, int64_t vocab_size, std::optional<int64_t> context);

  /// The search that transformers' `generate` would make after a prompt of that many tokens. An
  /// encoder-decoder's prompt is its start token. It refuses a way of sampling that attnops lacks.
  nn::GenerationOptions options(int64_t prompt_length = 1) const;
  /// Only the rules, the end tokens, length_penalty and early_stopping, for a caller that chooses
  /// the length, the beam and any sampling.
  nn::GenerationOptions greedy(int64_t max_tokens) const;
  const std::vector<int64_t>& end_tokens() const { return options_.end_tokens(); }
  /// Whether the checkpoint sets a length. Otherwise `options` has transformers' 20 tokens.
  bool has_length() const { return max_new_tokens_ || max_length_; }

 private:
  nn::GenerationOptions options_{1};
  std::optional<int64_t> max_new_tokens_, max_length_, context_;
  /// A setting that attnops cannot apply is no reason to refuse the model. The first is among those
  /// that `greedy` takes.
  std::exception_ptr scoring_fault_, fault_;
};

}  // namespace attnops::models

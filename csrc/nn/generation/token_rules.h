#pragma once

#include <vector>

#include "attnops/nn/generation.h"
#include "nn/generation/placement.h"

namespace attnops::nn::detail {

/// Applies a search's TokenRules, for which it keeps each row's sequence.
class RuleKeeper {
 public:
  /// prompts is (B, T), and `lengths` count their real tokens.
  RuleKeeper(const GenerationOptions& options, const at::Tensor& prompts, const Indices& lengths);

  /// As Searchable::advance.
  void advance(const Indices& rows, const Indices& tokens);

  /// Gives the changed scores, (N, V).
  at::Tensor apply(const at::Tensor& scores) const;

 private:
  Indices banned_after(const Indices& sequence) const;
  /// None if the choice is free.
  Indices forced_after(const Indices& sequence) const;

  const GenerationOptions& options_;
  const TokenRules& rules_;
  std::vector<Indices> sequences_;
  int64_t steps_ = 0;
};

}  // namespace attnops::nn::detail

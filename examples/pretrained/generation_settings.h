#pragma once

#include "attnops/nn/generation.h"
#include "common/vocabulary.h"
#include "pretrained/settings.h"

namespace examples {

/// What a checkpoint asks of any search over its model.
struct GenerationSettings {
  Tokens end_tokens;
  attnops::nn::TokenRules rules;
  /// For a beam.
  double length_penalty = 1;

  attnops::nn::GenerationOptions options(int64_t max_tokens, int64_t beam_size = 1) const;
  /// Whether an output of that search was ended by its limit, and not by the model.
  bool is_cut(const Tokens& output, int64_t max_tokens) const;
};

/// The names of transformers' GenerationConfig, as for Settings::pass_over.
extern const std::string_view kGenerationNames;

/// For a model with that many tokens. What it leaves unread is for a family to read, or refused.
GenerationSettings read_generation_settings(const Settings& generation, int64_t vocab_size);

}  // namespace examples

#include <algorithm>
#include <cmath>

#include "nn/generation/search.h"

namespace attnops::nn::detail {

void check_options(const Checks& checks, const GenerationOptions& options) {
  checks.within("max_tokens", options.max_tokens(), 1, kMaxPositions);
  checks.within("beam_size", options.beam_size(), 1, kMaxBeams);
  checks.within("num_outputs", options.num_outputs(), 1, kMaxBeams);
  // The greatest length to this power is still finite in float32.
  checks.require(options.length_penalty() >= 0 && options.length_penalty() <= 6,
                 "length_penalty must be from 0 to 6, got ", options.length_penalty());
  const TokenRules& rules = options.rules();
  checks.require(rules.repetition_penalty() > 0 && std::isfinite(rules.repetition_penalty()),
                 "repetition_penalty must be finite and above 0, got ", rules.repetition_penalty());
  checks.within("no_repeat_ngram_size", rules.no_repeat_ngram_size(), 0, kMaxPositions);
  checks.within("min_length", rules.min_length(), 0, kMaxPositions);
  checks.within("min_new_tokens", rules.min_new_tokens(), 0, kMaxPositions);
  for (const auto& [position, token] : rules.forced_tokens()) {
    checks.within("each position of forced_tokens", position, 0, kMaxPositions);
  }
  const std::optional<SamplingOptions>& sampling = options.sampling();
  if (!sampling) {
    checks.require(options.num_outputs() <= options.beam_size(),
                   "num_outputs must be at most beam_size (", options.beam_size(),
                   ") unless they are sampled, got ", options.num_outputs());
    return;
  }
  checks.require(options.beam_size() == 1, "beam_size must be 1 with sampling, got ",
                 options.beam_size());
  checks.require(sampling->temperature() > 0 && std::isfinite(sampling->temperature()),
                 "temperature must be finite and above 0, got ", sampling->temperature());
  checks.positive("top_k", sampling->top_k());
  checks.require(sampling->top_p() > 0 && sampling->top_p() <= 1,
                 "top_p must be above 0 and at most 1, got ", sampling->top_p());
  const std::optional<at::Generator>& generator = sampling->generator();
  checks.require(!generator || generator->defined(), "generator must be defined, got an empty one");
  checks.require(std::ranges::all_of(sampling->generators(), &at::Generator::defined),
                 "each of generators must be defined, got an empty one");
  checks.require(!generator || sampling->generators().empty(),
                 "generator and generators exclude each other, got both");
}

GenerationOptions checked_options(const Checks& checks, const SearchOptions& options,
                                  int64_t vocab_size) {
  checks.within("start_token", options.start_token(), 0, vocab_size - 1);
  checks.within("end_token", options.end_token(), 0, vocab_size - 1);
  checks.within("max_length", options.max_length(), 1, kMaxPositions);
  GenerationOptions general(options.max_length());
  static_cast<SearchValues&>(general) = options;
  if (const std::optional<int64_t> end = options.end_token()) {
    general.end_tokens({*end});
  }
  check_options(checks, general);
  return general;
}

}  // namespace attnops::nn::detail

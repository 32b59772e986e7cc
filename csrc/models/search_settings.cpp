#include "attnops/models/search_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "models/settings.h"

namespace attnops::models {
namespace {

/// transformers' defaults.
constexpr int64_t kDefaultTokens = 20;
constexpr int64_t kDefaultTopK = 50;

void refuse_other_rules(const detail::Settings& file) {
  // These decide only how fast transformers is, or what it returns beside the tokens.
  file.pass_over(
      "bos_token_id pad_token_id decoder_start_token_id use_scan use_cache max_cache_len "
      "compile_config disable_compile "
      "prefill_chunk_size low_memory output_* return_dict_in_generate *assistant* "
      "target_lookbehind prompt_lookup_num_tokens max_matching_ngram_size");
  file.allow_only("cache_implementation",
                  {R"("dynamic")", R"("static")", R"("hybrid")", R"("sliding_window")"});
  for (const char* name : {"encoder_repetition_penalty", "guidance_scale", "num_beam_groups"}) {
    file.allow_only(name, {"1"});
  }
  for (const char* name : {"encoder_no_repeat_ngram_size", "diversity_penalty", "penalty_alpha"}) {
    file.allow_only(name, {"0"});
  }
  for (const char* name : {"remove_invalid_values", "renormalize_logits", "token_healing"}) {
    file.allow_only(name, {"false"});
  }
}

nn::TokenRules rules_in(const detail::Settings& file, int64_t vocab_size) {
  const int64_t min_length = file.count("min_length");
  auto rules = nn::TokenRules()
                   .repetition_penalty(file.number("repetition_penalty", 1))
                   .no_repeat_ngram_size(file.count("no_repeat_ngram_size"))
                   .min_new_tokens(file.count("min_new_tokens"))
                   .min_length(file.has("min_new_tokens") ? 0 : min_length)
                   .forced_last_tokens(file.indices("forced_eos_token_id", vocab_size));
  if (file.has("forced_bos_token_id")) {
    rules.forced_tokens()[1] = file.index("forced_bos_token_id", vocab_size);
  }
  if (file.flag("force_bos_token_to_be_generated", false)) {  // BART's older way to say that
    rules.forced_tokens()[1] = file.index("bos_token_id", vocab_size);
  }
  return rules;
}

void read_scoring(const detail::Settings& file, nn::GenerationOptions& options) {
  const nlohmann::json& power = file.value("length_penalty");
  if (!power.is_null() && (!power.is_number() || power < 0 || power > 6)) {
    file.refuse("length_penalty", "be a number from 0 to 6");
  }
  options.length_penalty(power.is_null() ? 1 : power.get<double>());
  file.allow_only("early_stopping", {"true", "false", R"("never")"});
  const nlohmann::json& stopping = file.value("early_stopping");
  using enum nn::EarlyStopping;
  options.early_stopping(stopping == true ? kAtOnce
                                          : (stopping == "never" ? kWhenHopeless : kWhenBehind));
}

nn::SamplingOptions sampling_in(const detail::Settings& file) {
  file.allow_only("num_beams", {"1"});
  file.allow_only("typical_p", {"1"});
  for (const char* name : {"min_p", "epsilon_cutoff", "eta_cutoff"}) {
    file.allow_only(name, {"0"});
  }
  const int64_t top_k = file.has("top_k") ? file.count("top_k") : kDefaultTopK;
  return nn::SamplingOptions()
      .temperature(file.number("temperature", 1))
      .top_k(top_k > 0 ? std::optional(top_k) : std::nullopt)
      .top_p(file.number("top_p", 1));
}

}  // namespace

SearchSettings::SearchSettings(const detail::Settings& file, int64_t vocab_size,
                               std::optional<int64_t> context)
    : context_(context) {
  refuse_other_rules(file);
  // A number beyond the vocabulary is never written.
  options_.end_tokens(file.indices("eos_token_id", INT64_MAX)).rules(rules_in(file, vocab_size));
  std::erase_if(options_.end_tokens(), [&](int64_t token) { return token >= vocab_size; });

  file.pass_over(
      "max_length max_new_tokens num_beams num_return_sequences do_sample temperature top_k top_p "
      "min_p typical_p epsilon_cutoff eta_cutoff length_penalty early_stopping");
  try {
    read_scoring(file, options_);
  } catch (const std::runtime_error&) {
    scoring_fault_ = fault_ = std::current_exception();
  }
  try {
    if (file.has("max_new_tokens")) {
      max_new_tokens_ = file.size("max_new_tokens");
    } else if (file.has("max_length")) {
      max_length_ = file.size("max_length");
    }
    options_.beam_size(file.size("num_beams", 1)).num_outputs(file.size("num_return_sequences", 1));
    if (file.flag("do_sample", false)) {
      options_.sampling(sampling_in(file));
    }
  } catch (const std::runtime_error&) {
    fault_ = std::current_exception();
  }
}

nn::GenerationOptions SearchSettings::options(int64_t prompt_length) const {
  if (fault_) {
    std::rethrow_exception(fault_);
  }
  if (max_new_tokens_) {
    return nn::GenerationOptions(options_).max_tokens(*max_new_tokens_);
  }
  const int64_t total =
      std::min(max_length_.value_or(prompt_length + kDefaultTokens), context_.value_or(INT64_MAX));
  if (prompt_length >= total) {
    throw std::invalid_argument(
        fmt::format("a prompt must be shorter than the checkpoint's {} ({}), got {} tokens",
                    total == max_length_ ? "max_length" : "context", total, prompt_length));
  }
  return nn::GenerationOptions(options_).max_tokens(total - prompt_length);
}

nn::GenerationOptions SearchSettings::greedy(int64_t max_tokens) const {
  if (scoring_fault_) {
    std::rethrow_exception(scoring_fault_);
  }
  return nn::GenerationOptions(options_)
      .max_tokens(max_tokens)
      .beam_size(1)
      .num_outputs(1)
      .sampling(std::nullopt);
}

}  // namespace attnops::models

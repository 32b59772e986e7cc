#include "pretrained/generation_settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace examples {

const std::string_view kGenerationNames =
    "max_length min_length max_new_tokens min_new_tokens *_penalty *_cutoff *no_repeat_ngram_size "
    "*suppress_tokens *_words_ids renormalize_logits num_beam* num_return_sequences early_stopping "
    "do_sample temperature top_k top_p min_p typical_p penalty_alpha sequence_bias guidance_scale "
    "remove_invalid_values return_dict_in_generate forced_decoder_ids";

attnops::nn::GenerationOptions GenerationSettings::options(int64_t max_tokens,
                                                           int64_t beam_size) const {
  return attnops::nn::GenerationOptions(max_tokens)
      .end_tokens(end_tokens)
      .rules(rules)
      .beam_size(beam_size)
      .length_penalty(length_penalty);
}

bool GenerationSettings::is_cut(const Tokens& output, int64_t max_tokens) const {
  return std::ssize(output) == max_tokens && (!rules.forced_last_tokens().empty() ||
                                              std::ranges::count(end_tokens, output.back()) == 0);
}

GenerationSettings read_generation_settings(const Settings& generation, int64_t vocab_size) {
  // The programs' flags and their defaults decide the kind of search, and its length.
  generation.pass_over(
      "max_length max_new_tokens num_beams early_stopping do_sample temperature top_k top_p "
      "min_p typical_p epsilon_cutoff eta_cutoff");
  // These decide only how fast transformers is, or what it returns beside the tokens.
  generation.pass_over(
      "bos_token_id pad_token_id decoder_start_token_id use_scan use_cache max_cache_len "
      "compile_config disable_compile "
      "prefill_chunk_size low_memory output_* return_dict_in_generate *assistant* "
      "target_lookbehind prompt_lookup_num_tokens max_matching_ngram_size");
  generation.allow_only("cache_implementation",
                        {R"("dynamic")", R"("static")", R"("hybrid")", R"("sliding_window")"});
  for (const char* name : {"encoder_repetition_penalty", "guidance_scale", "num_beam_groups",
                           "num_return_sequences"}) {
    generation.allow_only(name, {"1"});
  }
  for (const char* name : {"encoder_no_repeat_ngram_size", "diversity_penalty", "penalty_alpha"}) {
    generation.allow_only(name, {"0"});
  }
  for (const char* name : {"remove_invalid_values", "renormalize_logits", "token_healing"}) {
    generation.allow_only(name, {"false"});
  }

  GenerationSettings settings{.end_tokens = generation.indices("eos_token_id", vocab_size),
                              .rules = {}};
  const int64_t min_length = generation.count("min_length");
  settings.rules.repetition_penalty(generation.number("repetition_penalty", 1))
      .no_repeat_ngram_size(generation.count("no_repeat_ngram_size"))
      .min_new_tokens(generation.count("min_new_tokens"))
      .min_length(generation.has("min_new_tokens") ? 0 : min_length)
      .forced_last_tokens(generation.indices("forced_eos_token_id", vocab_size));
  if (generation.has("forced_bos_token_id")) {
    settings.rules.forced_tokens()[1] = generation.index("forced_bos_token_id", vocab_size);
  }
  if (const nlohmann::json& power = generation.value("length_penalty"); !power.is_null()) {
    if (!power.is_number() || power < 0 || power > 6) {
      generation.refuse("length_penalty", "be a number from 0 to 6");
    }
    settings.length_penalty = power.get<double>();
  }
  return settings;
}

}  // namespace examples

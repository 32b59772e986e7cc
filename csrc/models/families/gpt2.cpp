#include <fmt/format.h>

#include "models/families/families.h"

namespace attnops::models::detail {

nn::LanguageModel read_gpt2(Checkpoint& file) {
  const Settings& config = file.config;
  config.allow_only("scale_attn_by_inverse_layer_idx", {"false"});
  config.allow_only("n_special", {"0"});
  config.pass_over("n_ctx summary_* predict_special_tokens reorder_and_upcast_attn");
  const int64_t width = config.size("n_embd");
  const int64_t hidden = config.size("n_inner", 4 * width);
  const int64_t count = config.size("vocab_size");
  auto layer = nn::LayerOptions(width, heads_in(config, "n_head", "n_embd"))
                   .dim_feedforward(hidden)
                   .dropout(dropout_in(config, "resid_pdrop", 0.1))
                   .attention_dropout(dropout_in(config, "attn_pdrop", 0.1))
                   .activation_dropout(0.0)
                   .norm_first(true)
                   .norm_eps(config.number("layer_norm_epsilon", 1e-5))
                   .activation(activation_in(config, "activation_function", "gelu_new"));
  if (!config.flag("scale_attn_weights", true)) {
    layer.scale(1.0);
  }
  auto options = nn::LanguageModelOptions(count, layer)
                     .num_layers(config.size("n_layer"))
                     .positions(nn::AbsolutePositions::kLearned)
                     .max_length(config.size("n_positions"))
                     .scale_embeddings(false);

  file.set_optional_prefix("transformer.");
  options.tie_output(file.embeddings({"transformer.wte.weight"}, "embedding.weight", {count, width},
                                     "lm_head.weight", config.flag("tie_word_embeddings", true)));
  if (!options.tie_output()) {
    file.zeros("output.bias", count);
  }
  file.rename("transformer.wpe.weight", "positions.weight", {options.max_length(), width});
  file.norm("transformer.ln_f", "stack.norm", width);
  for (int64_t number = 0; number < options.num_layers(); ++number) {
    const std::string theirs = fmt::format("transformer.h.{}.", number);
    const std::string ours = fmt::format("stack.layers.{}.", number);
    const auto linear = [&](const char* from, const char* to, int64_t inputs, int64_t outputs) {
      file.transpose(theirs + from + ".weight", ours + to + "weight", {inputs, outputs});
      file.rename(theirs + from + ".bias", ours + to + "bias", {outputs});
    };
    linear("attn.c_attn", "self_attn.in_proj_", width, 3 * width);
    linear("attn.c_proj", "self_attn.out_proj.", width, width);
    linear("mlp.c_fc", "linear1.", width, hidden);
    linear("mlp.c_proj", "linear2.", hidden, width);
    file.norm(theirs + "ln_1", ours + "norm1", width);
    file.norm(theirs + "ln_2", ours + "norm2", width);
  }
  file.pass_over("*.attn.bias *.attn.masked_bias");  // the causal mask, as old releases stored it
  file.keep("multiple_choice_head.*");
  return nn::skip_init<nn::LanguageModel>(options);
}

}  // namespace attnops::models::detail

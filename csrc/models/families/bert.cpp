#include <fmt/format.h>

#include "models/families/families.h"

namespace attnops::models::detail {

nn::TokenEncoder read_bert(Checkpoint& file) {
  const Settings& config = file.config;
  const bool is_roberta = config.text("model_type") != "bert";
  config.allow_only("position_embedding_type", {R"("absolute")"});
  config.allow_only("directionality", {R"("bidi")"});
  config.pass_over("pooler_* tie_word_embeddings sbert_ce_* sentence_transformers");
  const int64_t width = config.size("hidden_size");
  const int64_t hidden = config.size("intermediate_size");
  const auto layer = nn::LayerOptions(width, heads_in(config, "num_attention_heads", "hidden_size"))
                         .dim_feedforward(hidden)
                         .dropout(dropout_in(config, "hidden_dropout_prob", 0.1))
                         .attention_dropout(dropout_in(config, "attention_probs_dropout_prob", 0.1))
                         .activation_dropout(0.0)
                         .norm_eps(config.number("layer_norm_eps", 1e-12))
                         .activation(activation_in(config, "hidden_act", "gelu"));
  auto options = nn::TokenEncoderOptions(config.size("vocab_size"), layer)
                     .num_layers(config.size("num_hidden_layers"))
                     .num_positions(config.size("max_position_embeddings", 512))
                     .num_types(config.size("type_vocab_size", 2));
  if (is_roberta) {
    options.padding_token(
        config.has("pad_token_id") ? config.index("pad_token_id", options.num_positions() - 1) : 1);
  }

  const std::string base = is_roberta ? "roberta." : "bert.";
  const std::string root = file.has(base + "embeddings.position_embeddings.weight") ? base : "";
  const std::string tables = root + "embeddings.";
  const Shape words{options.vocab_size(), width};
  // A head for masked tokens may hold the table too. Where that is a copy, it is not kept.
  const std::string head = is_roberta ? "lm_head.decoder.weight" : "cls.predictions.decoder.weight";
  if (config.flag("tie_word_embeddings", true)) {
    file.tied_table({tables + "word_embeddings.weight", head}, "embedding.weight", words);
  } else {
    file.rename(tables + "word_embeddings.weight", "embedding.weight", words);
  }
  file.rename(tables + "position_embeddings.weight", "position_embedding.weight",
              {options.num_positions(), width});
  file.rename(tables + "token_type_embeddings.weight", "type_embedding.weight",
              {options.num_types(), width});
  file.norm(tables + "LayerNorm", "norm", width);
  for (int64_t number = 0; number < options.num_layers(); ++number) {
    const std::string theirs = fmt::format("{}encoder.layer.{}.", root, number);
    const std::string ours = fmt::format("stack.layers.{}.", number);
    const std::string self = theirs + "attention.self.";
    file.linear({{self + "query", width}, {self + "key", width}, {self + "value", width}},
                ours + "self_attn.in_proj_", width, Bias::kStored);
    file.linear({{theirs + "attention.output.dense", width}}, ours + "self_attn.out_proj.", width,
                Bias::kStored);
    file.norm(theirs + "attention.output.LayerNorm", ours + "norm1", width);
    file.linear({{theirs + "intermediate.dense", hidden}}, ours + "linear1.", width, Bias::kStored);
    file.linear({{theirs + "output.dense", width}}, ours + "linear2.", hidden, Bias::kStored);
    file.norm(theirs + "output.LayerNorm", ours + "norm2", width);
  }
  file.pass_over("*embeddings.position_ids *embeddings.token_type_ids");
  file.keep("*pooler.dense.* cls.* lm_head.* classifier.* qa_outputs.*");
  return nn::skip_init<nn::TokenEncoder>(options);
}

}  // namespace attnops::models::detail

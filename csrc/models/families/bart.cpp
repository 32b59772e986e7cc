#include <fmt/format.h>

#include "models/families/families.h"

namespace attnops::models::detail {

nn::LayerOptions bart_layer_options(const Settings& config, double dropout) {
  for (const std::string name : {"attention_heads", "ffn_dim"}) {
    config.allow_only("decoder_" + name, {fmt::to_string(config.size("encoder_" + name))});
  }
  config.allow_only("num_hidden_layers", {fmt::to_string(config.size("encoder_layers"))});
  return nn::LayerOptions(config.size("d_model"),
                          heads_in(config, "encoder_attention_heads", "d_model"))
      .dim_feedforward(config.size("encoder_ffn_dim"))
      .dropout(dropout_in(config, "dropout", dropout))
      .attention_dropout(dropout_in(config, "attention_dropout", 0))
      .activation_dropout(dropout_in(config, "activation_dropout", 0))
      .activation(activation_in(config, "activation_function", "gelu"));
}

void read_bart_layers(Checkpoint& file, const nn::EncoderDecoderOptions& options,
                      bool has_key_bias) {
  const int64_t width = options.layer().embed_dim();
  const int64_t hidden = options.layer().dim_feedforward();
  const auto read_layer = [&](const std::string& ours, bool is_decoder) {
    const std::string theirs = "model." + ours;
    const auto attention = [&](const std::string& from, const std::string& to, const char* norm) {
      file.linear({{from + ".q_proj", width},
                   {from + ".k_proj", width, has_key_bias},
                   {from + ".v_proj", width}},
                  to + ".in_proj_", width, Bias::kStored);
      file.linear({{from + ".out_proj", width}}, to + ".out_proj.", width, Bias::kStored);
      file.norm(from + "_layer_norm", ours + norm, width);
    };
    attention(theirs + "self_attn", ours + "self_attn", "norm1");
    if (is_decoder) {
      attention(theirs + "encoder_attn", ours + "multihead_attn", "norm2");
    }
    file.linear({{theirs + "fc1", hidden}}, ours + "linear1.", width, Bias::kStored);
    file.linear({{theirs + "fc2", width}}, ours + "linear2.", hidden, Bias::kStored);
    file.norm(theirs + "final_layer_norm", ours + (is_decoder ? "norm3" : "norm2"), width);
  };
  for (int64_t number = 0; number < options.num_encoder_layers(); ++number) {
    read_layer(fmt::format("encoder.layers.{}.", number), /*is_decoder=*/false);
  }
  for (int64_t number = 0; number < options.num_decoder_layers(); ++number) {
    read_layer(fmt::format("decoder.layers.{}.", number), /*is_decoder=*/true);
  }
}

nn::EncoderDecoder read_bart(Checkpoint& file) {
  constexpr int64_t kUnusedPositions = 2;
  const Settings& config = file.config;
  // Old checkpoints have these, from when one class held BART's relatives too.
  for (const char* name :
       {"add_final_layer_norm", "normalize_before", "static_position_embeddings"}) {
    config.allow_only(name, {"false"});
  }
  config.allow_only("normalize_embedding", {"true"});
  config.allow_only("extra_pos_embeddings", {"2"});
  config.pass_over("add_bias_logits force_bos_token_to_be_generated");

  const int64_t count = config.size("vocab_size");
  auto options = nn::EncoderDecoderOptions(count, count, bart_layer_options(config, 0.1))
                     .num_encoder_layers(config.size("encoder_layers"))
                     .num_decoder_layers(config.size("decoder_layers"))
                     .positions(nn::AbsolutePositions::kLearned)
                     .max_length(config.size("max_position_embeddings"))
                     .share_embeddings(true)
                     .scale_embeddings(config.flag("scale_embedding", false))
                     .scale_tied_logits(false)
                     .embedding_norm(true)
                     .final_norm(false);
  const int64_t width = options.layer().embed_dim();
  file.set_optional_prefix("model.");
  options.tie_output(file.embeddings({"model.shared.weight", "model.encoder.embed_tokens.weight",
                                      "model.decoder.embed_tokens.weight"},
                                     "target_embedding.weight", {count, width}, "lm_head.weight",
                                     config.flag("tie_word_embeddings", true)));
  for (const auto& [theirs, ours] :
       {std::pair<std::string, std::string>("model.encoder.", "source_"),
        {"model.decoder.", "target_"}}) {
    file.skip_rows(theirs + "embed_positions.weight", ours + "positions.weight",
                   {options.max_length() + kUnusedPositions, width}, kUnusedPositions);
    file.norm(theirs + "layernorm_embedding", ours + "norm", width);
  }
  read_bart_layers(file, options, /*has_key_bias=*/true);
  // To transformers it is a buffer, which is never trained.
  if (file.has("final_logits_bias")) {
    const char* bias = options.tie_output() ? "output_bias" : "output.bias";
    file.flatten("final_logits_bias", bias, count);
    file.freeze(bias);
    options.tied_output_bias(options.tie_output());
  } else if (!options.tie_output()) {
    file.zeros("output.bias", count);
  }
  file.pass_over("*coder.version");
  file.keep("classification_head.* qa_outputs.*");
  return nn::skip_init<nn::EncoderDecoder>(options);
}

}  // namespace attnops::models::detail

#include <fmt/format.h>

#include <cmath>

#include "models/families/families.h"

namespace attnops::models::detail {
namespace {

nn::LayerOptions t5_layer_options(const Settings& config) {
  config.allow_only("feed_forward_proj", {R"("relu")", R"("gelu")", R"("gated-gelu")",
                                          R"("gated-silu")", R"("gated-relu")"});
  const std::string kind = config.text("feed_forward_proj", "relu");
  const std::string activation =
      kind == "gated-gelu" ? "gelu_new" : kind.substr(kind.find('-') + 1);
  return nn::LayerOptions(config.size("d_model"), config.size("num_heads"))
      .head_dim(config.size("d_kv"))
      .dim_feedforward(config.size("d_ff"))
      .dropout(dropout_in(config, "dropout_rate", 0.1))
      .norm_first(true)
      .norm(nn::Normalization::kRmsNorm)
      .norm_eps(config.number("layer_norm_epsilon", 1e-6))
      .activation(activation_in(config, "dense_act_fn", activation))
      .gated(config.flag("is_gated_act", kind.starts_with("gated-")))
      .bias(false)
      .scale(1.0)
      .positions(nn::RelativePositionOptions(nn::RelativePositions::kBuckets)
                     .num_buckets(config.size("relative_attention_num_buckets", 32))
                     .max_distance(config.size("relative_attention_max_distance", 128))
                     .shared(true));
}

void read_t5_stack(Checkpoint& file, const std::string& stack, int64_t layers,
                   const nn::LayerOptions& layer) {
  const int64_t width = layer.embed_dim();
  const int64_t inner = layer.num_heads() * layer.head_dim().value_or(0);
  const int64_t hidden = layer.dim_feedforward();
  const std::string table = stack + ".layers.0.self_attn.relative_bias";
  file.transpose(stack + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight", table,
                 {layer.positions().num_buckets(), layer.num_heads()});
  file.norm(stack + ".final_layer_norm", stack + ".norm", width, /*has_bias=*/false);
  for (int64_t number = 0; number < layers; ++number) {
    const std::string ours = fmt::format("{}.layers.{}.", stack, number);
    // T5 numbers a layer's blocks: self-attention, any cross-attention, then feed-forward.
    int blocks = 0;
    const auto next_block = [&](const char* name) {
      const std::string block = fmt::format("{}.block.{}.layer.{}.", stack, number, blocks++);
      file.norm(block + "layer_norm", fmt::format("{}norm{}", ours, blocks), width, false);
      return block + name;
    };
    const auto attention = [&](const std::string& from, const std::string& to) {
      file.linear({{from + "q", inner}, {from + "k", inner}, {from + "v", inner}}, to + "in_proj_",
                  width, Bias::kNone);
      file.linear({{from + "o", width}}, to + "out_proj.", inner, Bias::kNone);
    };
    attention(next_block("SelfAttention."), ours + "self_attn.");
    if (number > 0) {
      file.repeat(table, ours + "self_attn.relative_bias");
    }
    if (stack == "decoder") {
      attention(next_block("EncDecAttention."), ours + "multihead_attn.");
    }
    const std::string dense = next_block("DenseReluDense.");
    file.linear(layer.gated()
                    ? std::vector<Block>{{dense + "wi_0", hidden}, {dense + "wi_1", hidden}}
                    : std::vector<Block>{{dense + "wi", hidden}},
                ours + "linear1.", width, Bias::kNone);
    file.linear({{dense + "wo", width}}, ours + "linear2.", hidden, Bias::kNone);
  }
}

}  // namespace

nn::EncoderDecoder read_t5(Checkpoint& file) {
  const Settings& config = file.config;
  config.pass_over("n_positions");
  const nn::LayerOptions layer = t5_layer_options(config);
  const int64_t count = config.size("vocab_size");
  // Before transformers 5, one setting said both whether to tie the output and whether to scale it.
  // It now has a setting for the second, and always ties an output that is not stored.
  const bool ties = config.flag("tie_word_embeddings", true);
  const bool asks_to_tie = ties || config.has("scale_decoder_outputs");
  const bool is_scaled = config.flag("scale_decoder_outputs", ties);
  const bool is_tied = file.embeddings(
      {"shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"},
      "target_embedding.weight", {count, layer.embed_dim()}, "lm_head.weight", asks_to_tie,
      is_scaled ? 1 / std::sqrt(layer.embed_dim()) : 1);
  const auto options =
      nn::EncoderDecoderOptions(count, count, layer)
          .num_encoder_layers(config.size("num_layers"))
          .num_decoder_layers(config.size("num_decoder_layers", config.size("num_layers")))
          .share_embeddings(true)
          .tie_output(is_tied)
          .scale_embeddings(false)
          .scale_tied_logits(is_scaled);
  read_t5_stack(file, "encoder", options.num_encoder_layers(), layer);
  read_t5_stack(file, "decoder", options.num_decoder_layers(), layer);
  file.pass_over("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight");
  return nn::skip_init<nn::EncoderDecoder>(options);
}

}  // namespace attnops::models::detail

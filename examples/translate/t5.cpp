#include "translate/t5.h"

#include <fmt/format.h>

#include <cmath>

#include "pretrained/checkpoint.h"

namespace examples::translate {
namespace {

namespace nn = attnops::nn;

nn::EncoderDecoderOptions options_of(const Settings& config) {
  if (config.text("model_type") != "t5") {
    config.refuse("model_type", R"(be "t5")");
  }
  config.allow_only("is_encoder_decoder", {"true"});
  config.allow_only("is_decoder", {"false"});
  config.pass_over("n_positions");
  config.allow_only("feed_forward_proj", {R"("relu")", R"("gelu")", R"("gated-gelu")",
                                          R"("gated-silu")", R"("gated-relu")"});
  const std::string kind = config.text("feed_forward_proj", "relu");
  const std::string activation =
      kind == "gated-gelu" ? "gelu_new" : kind.substr(kind.find('-') + 1);
  const auto layer =
      nn::LayerOptions(config.size("d_model"), config.size("num_heads"))
          .head_dim(config.size("d_kv"))
          .dim_feedforward(config.size("d_ff"))
          .norm_first(true)
          .norm(nn::Normalization::kRmsNorm)
          .norm_eps(config.number("layer_norm_epsilon"))
          .activation(activation_in(config, "dense_act_fn", activation))
          .gated(config.flag("is_gated_act", kind.starts_with("gated-")))
          .bias(false)
          .scale(1.0)
          .positions(nn::RelativePositionOptions(nn::RelativePositions::kBuckets)
                         .num_buckets(config.size("relative_attention_num_buckets"))
                         .max_distance(config.size("relative_attention_max_distance", 128)));
  // Before transformers 5, one setting said both whether to tie the output and whether to scale it.
  const bool is_tied = config.flag("tie_word_embeddings", true);
  return nn::EncoderDecoderOptions(config.size("vocab_size"), config.size("vocab_size"), layer)
      .num_encoder_layers(config.size("num_layers"))
      .num_decoder_layers(config.size("num_decoder_layers", config.size("num_layers")))
      .share_embeddings(true)
      .tie_output(is_tied)
      .scale_embeddings(false)
      .scale_tied_logits(config.flag("scale_decoder_outputs", is_tied));
}

void convert_stack(Checkpoint& file, const std::string& stack, int64_t layers,
                   const nn::LayerOptions& sizes) {
  const bool is_decoder = stack == "decoder";
  const int64_t width = sizes.embed_dim();
  const int64_t heads_width = sizes.num_heads() * sizes.head_dim().value_or(0);
  const int64_t hidden = sizes.dim_feedforward();
  file.rename(stack + ".final_layer_norm", stack + ".norm", {width}, false);
  const Weight biases =
      file.take(stack + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight",
                {sizes.positions().num_buckets(), sizes.num_heads()});
  for (int64_t layer = 0; layer < layers; ++layer) {
    const auto set = [&](const std::string& name, const Weight& value) {
      file.put(fmt::format("{}.layers.{}.{}", stack, layer, name), value);
    };
    // T5 numbers a layer's blocks: self-attention, any cross-attention, then feed-forward.
    const auto get = [&](int block, const std::string& name, at::IntArrayRef shape) {
      return file.take(fmt::format("{}.block.{}.layer.{}.{}.weight", stack, layer, block, name),
                       shape);
    };
    const auto set_attention = [&](const std::string& to, int block, const std::string& from) {
      const auto input = [&](const char* part) {
        return get(block, from + part, {heads_width, width});
      };
      set(to + ".in_proj_weight", joined({input(".q"), input(".k"), input(".v")}));
      set(to + ".out_proj.weight", get(block, from + ".o", {width, heads_width}));
    };
    set_attention("self_attn", 0, "SelfAttention");
    set("self_attn.relative_bias", transposed(biases));
    if (is_decoder) {
      set_attention("multihead_attn", 1, "EncDecAttention");
    }
    const int last = is_decoder ? 2 : 1;
    const auto widening = [&](const std::string& name) {
      return get(last, "DenseReluDense." + name, {hidden, width});
    };
    set("linear1.weight",
        sizes.gated() ? joined({widening("wi_0"), widening("wi_1")}) : widening("wi"));
    set("linear2.weight", get(last, "DenseReluDense.wo", {width, hidden}));
    for (int block = 0; block <= last; ++block) {
      set(fmt::format("norm{}.weight", block + 1), get(block, "layer_norm", {width}));
    }
  }
}

}  // namespace

T5 load_t5(const std::string& folder, const Inference& inference) {
  Checkpoint file(folder);
  nn::EncoderDecoderOptions options = options_of(file.config);
  const int64_t count = options.target_vocab_size();
  const int64_t width = options.layer().embed_dim();
  const Weight table = file.take("shared.weight", {count, width});
  file.put("target_embedding.weight", table);
  file.take_copy("encoder.embed_tokens.weight", table);
  file.take_copy("decoder.embed_tokens.weight", table);
  file.pass_over("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight");
  convert_stack(file, "encoder", options.num_encoder_layers(), options.layer());
  convert_stack(file, "decoder", options.num_decoder_layers(), options.layer());
  const std::optional<Weight> output =
      file.take_output("lm_head.weight", table, options.tie_output());
  if (output) {
    const auto scaled = [read = output->read, width] {
      return read().to(at::kFloat) / std::sqrt(width);
    };
    file.put("output.weight",
             options.scale_tied_logits() ? Weight{output->shape, scaled} : *output);
  }
  const int64_t start_token = file.generation.index("decoder_start_token_id", count);
  const auto [weights, search] = file.finish(count);
  T5 model{nn::skip_init<nn::EncoderDecoder>(options.tie_output(!output)), start_token, search};
  fill(*model.network, weights, inference);
  return model;
}

}  // namespace examples::translate

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "attnops/nn/encoder_layer.h"
#include "models/families/families.h"

namespace attnops::models::detail {
namespace {

nn::RelativePositionOptions rotary_options(const Settings& config) {
  config.allow_only("rope_interleaved", {"false"});
  config.allow_only("partial_rotary_factor", {"1"});
  // transformers 4 wrote rope_theta and rope_scaling, which still comes first.
  const Settings rope =
      config.child(config.value("rope_scaling").empty() ? "rope_parameters" : "rope_scaling");
  const std::string type = rope.has("rope_type") ? "rope_type" : "type";
  rope.pass_over("type");
  rope.allow_only(type, {R"("default")", R"("llama3")"});
  rope.allow_only("partial_rotary_factor", {"1"});
  auto options = nn::RelativePositionOptions(nn::RelativePositions::kRotary)
                     .rotary_base(rope.number("rope_theta", config.number("rope_theta", 10000)));
  if (rope.text(type, "default") == "llama3") {
    options.rotary_factor(rope.number("factor"))
        .rotary_low_turns(rope.number("low_freq_factor"))
        .rotary_high_turns(rope.number("high_freq_factor"))
        .rotary_context(
            rope.size("original_max_position_embeddings", config.size("max_position_embeddings")));
  } else {
    rope.allow_only("factor", {"1"});
  }
  rope.refuse_unread();
  return options;
}

/// The keys that a query sees before its own, in each layer.
std::vector<std::optional<int64_t>> windows_in(const Settings& config, int64_t layers) {
  const std::string family = config.text("model_type");
  bool slides = family.ends_with("stral");
  int64_t first_sliding = 0;
  if (family == "llama") {
    config.allow_only("use_sliding_window", {"false"});
  } else if (!slides) {
    slides = config.flag("use_sliding_window", false);
    first_sliding = config.has("max_window_layers") ? config.count("max_window_layers") : 28;
    config.pass_over("sliding_window");
  }
  std::optional<int64_t> window;
  if (slides && (config.has("sliding_window") || !config.mentions("sliding_window"))) {
    window = config.size("sliding_window", 4096) - 1;
  }
  std::vector<std::optional<int64_t>> windows;
  const nlohmann::json& types = config.value("layer_types");
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (!types.is_null() &&
        (!types.is_array() || std::ssize(types) != layers ||
         (types[layer] != "full_attention" && (types[layer] != "sliding_attention" || !window)))) {
      config.refuse("layer_types",
                    fmt::format("hold full_attention, or with a sliding_window sliding_attention, "
                                "for each of the {} layers",
                                layers));
    }
    const bool is_full = types.is_null() ? layer < first_sliding : types[layer] == "full_attention";
    windows.push_back(is_full ? std::nullopt : window);
  }
  return windows;
}

}  // namespace

nn::LanguageModel read_llama(Checkpoint& file) {
  const Settings& config = file.config;
  const std::string family = config.text("model_type");
  config.pass_over("is_llama_config pretraining_tp max_sequence_length");
  config.allow_only("bias", {"false"});
  config.allow_only("use_mrope", {"false"});
  const bool has_output_bias = config.flag("attention_bias", false) && family != "qwen2";
  const bool has_input_bias = family == "qwen2" || has_output_bias;
  const bool has_mlp_bias = config.flag("mlp_bias", false);
  const int64_t width = config.size("hidden_size");
  const int64_t hidden = config.size("intermediate_size");
  const int64_t heads = config.size("num_attention_heads");
  const int64_t key_heads = config.size("num_key_value_heads", heads);
  const int64_t depth = config.size("head_dim", family == "qwen3" ? 128 : width / heads);
  const int64_t count = config.size("vocab_size");
  auto layer = nn::LayerOptions(width, heads)
                   .num_kv_heads(key_heads)
                   .head_dim(depth)
                   .dim_feedforward(hidden)
                   .dropout(0)
                   .attention_dropout(dropout_in(config, "attention_dropout", 0))
                   .norm_first(true)
                   .norm(nn::Normalization::kRmsNorm)
                   .norm_eps(config.number("rms_norm_eps", 1e-6))
                   .activation(activation_in(config, "hidden_act", "silu"))
                   .gated(true)
                   .bias(has_input_bias || has_mlp_bias)
                   .positions(rotary_options(config));
  if (family == "qwen3") {
    layer.qk_norm_eps(layer.norm_eps());
  }
  auto options = nn::LanguageModelOptions(count, layer)
                     .num_layers(config.size("num_hidden_layers"))
                     .scale_embeddings(false);

  const auto bias = [&](bool is_stored) {
    return is_stored ? Bias::kStored : (layer.bias() ? Bias::kZeros : Bias::kNone);
  };
  file.set_optional_prefix("model.");
  options.tie_output(file.embeddings({"model.embed_tokens.weight"}, "embedding.weight",
                                     {count, width}, "lm_head.weight",
                                     config.flag("tie_word_embeddings", false)));
  if (!options.tie_output() && layer.bias()) {
    file.zeros("output.bias", count);
  }
  file.norm("model.norm", "stack.norm", width, /*has_bias=*/false);
  for (int64_t number = 0; number < options.num_layers(); ++number) {
    const std::string theirs = fmt::format("model.layers.{}.", number);
    const std::string ours = fmt::format("stack.layers.{}.", number);
    const std::string self = theirs + "self_attn.";
    file.linear({{self + "q_proj", heads * depth},
                 {self + "k_proj", key_heads * depth},
                 {self + "v_proj", key_heads * depth}},
                ours + "self_attn.in_proj_", width, bias(has_input_bias));
    file.linear({{self + "o_proj", width}}, ours + "self_attn.out_proj.", heads * depth,
                bias(has_output_bias));
    if (layer.qk_norm_eps()) {
      file.rename(self + "q_norm.weight", ours + "self_attn.q_norm_weight", {depth});
      file.rename(self + "k_norm.weight", ours + "self_attn.k_norm_weight", {depth});
    }
    file.linear({{theirs + "mlp.gate_proj", hidden}, {theirs + "mlp.up_proj", hidden}},
                ours + "linear1.", width, bias(has_mlp_bias));
    file.linear({{theirs + "mlp.down_proj", width}}, ours + "linear2.", hidden, bias(has_mlp_bias));
    file.norm(theirs + "input_layernorm", ours + "norm1", width, /*has_bias=*/false);
    file.norm(theirs + "post_attention_layernorm", ours + "norm2", width, /*has_bias=*/false);
  }
  file.pass_over("*.rotary_emb.inv_freq");

  const auto windows = windows_in(config, options.num_layers());
  auto network = nn::skip_init<nn::LanguageModel>(options);
  for (size_t number = 0; number < windows.size(); ++number) {
    network->stack->layers->at<nn::EncoderLayerImpl>(number).self_attn->options.window_left(
        windows[number]);
  }
  return network;
}

}  // namespace attnops::models::detail

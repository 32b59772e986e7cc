#include "pretrained/language_models.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "attnops/nn/encoder_layer.h"
#include "pretrained/checkpoint.h"

namespace examples {
namespace {

namespace nn = attnops::nn;

double rotary_base_in(const Settings& config) {
  config.allow_only("rope_interleaved", {"false"});
  // transformers 4 wrote the first two, and transformers 5 writes the last.
  double base = 10000;
  const auto read = [&](const Settings& rope) {
    rope.allow_only("partial_rotary_factor", {"1"});
    base = rope.number("rope_theta", base);
  };
  read(config);
  for (const Settings& rope : {config.child("rope_scaling"), config.child("rope_parameters")}) {
    rope.allow_only("rope_type", {R"("default")"});
    rope.allow_only("type", {R"("default")"});
    rope.allow_only("factor", {"1"});
    read(rope);
    rope.refuse_unread();
  }
  return base;
}

/// The keys that a query sees before its own, in each layer.
std::vector<std::optional<int64_t>> windows_in(const Settings& config, int64_t layers) {
  std::optional<int64_t> window;
  if (config.text("model_type") == "llama") {
    config.allow_only("use_sliding_window", {"false"});
  } else if (config.has("sliding_window") || !config.mentions("sliding_window")) {
    window = config.size("sliding_window", 4096) - 1;
  }
  std::vector windows(layers, window);
  const nlohmann::json& types = config.value("layer_types");
  for (int64_t layer = 0; !types.is_null() && layer < layers; ++layer) {
    if (!types.is_array() || std::ssize(types) != layers ||
        (types[layer] != "full_attention" && (types[layer] != "sliding_attention" || !window))) {
      config.refuse("layer_types",
                    fmt::format("hold full_attention, or with a sliding_window sliding_attention, "
                                "for each of the {} layers",
                                layers));
    }
    windows[layer] = types[layer] == "full_attention" ? std::nullopt : window;
  }
  return windows;
}

nn::LanguageModelOptions llama_options(const Settings& config) {
  config.pass_over("is_llama_config pretraining_tp max_sequence_length");
  config.allow_only("bias", {"false"});
  const int64_t width = config.size("hidden_size");
  const int64_t heads = config.size("num_attention_heads");
  const auto layer =
      nn::LayerOptions(width, heads)
          .num_kv_heads(config.size("num_key_value_heads", heads))
          .head_dim(config.size("head_dim", width / heads))
          .dim_feedforward(config.size("intermediate_size"))
          .dropout(0)
          .norm_first(true)
          .norm(nn::Normalization::kRmsNorm)
          .norm_eps(config.number("rms_norm_eps", 1e-6))
          .activation(activation_in(config, "hidden_act", "silu"))
          .gated(true)
          .bias(config.flag("attention_bias", false) || config.flag("mlp_bias", false))
          .positions(nn::RelativePositionOptions(nn::RelativePositions::kRotary)
                         .rotary_base(rotary_base_in(config)));
  return nn::LanguageModelOptions(config.size("vocab_size"), layer)
      .num_layers(config.size("num_hidden_layers"))
      .tie_output(config.flag("tie_word_embeddings", false));
}

/// Both converters return the embeddings.
Weight convert_llama(Checkpoint& file, const nn::LanguageModelOptions& options) {
  const Settings& config = file.config;
  const nn::LayerOptions& layer = options.layer();
  const int64_t width = layer.embed_dim();
  const int64_t hidden = layer.dim_feedforward();
  const int64_t queries = layer.num_heads() * layer.head_dim().value_or(0);
  const int64_t keys = layer.num_kv_heads().value_or(0) * layer.head_dim().value_or(0);
  Weight embeddings =
      file.rename("model.embed_tokens", "embedding", {options.vocab_size(), width}, false);
  file.rename("model.norm", "stack.norm", {width}, false);
  for (int64_t number = 0; number < options.num_layers(); ++number) {
    const std::string theirs = fmt::format("model.layers.{}.", number);
    const std::string ours = fmt::format("stack.layers.{}.", number);
    // Some of their matrices, each with its rows, one above the other.
    const auto join = [&](const std::string& name, int64_t inputs,
                          std::initializer_list<std::pair<std::string, int64_t>> parts) {
      std::vector<Weight> weights;
      std::vector<Weight> biases;
      for (const auto& [part, rows] : parts) {
        weights.push_back(file.take(theirs + part + ".weight", {rows, inputs}));
        const bool has_bias =
            config.flag(part.starts_with("mlp") ? "mlp_bias" : "attention_bias", false);
        biases.push_back(has_bias ? file.take(theirs + part + ".bias", {rows}) : zeros(rows));
      }
      file.put(ours + name + "weight", joined(weights));
      if (layer.bias()) {
        file.put(ours + name + "bias", joined(biases));
      }
    };
    join("self_attn.in_proj_", width,
         {{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}});
    join("self_attn.out_proj.", queries, {{"self_attn.o_proj", width}});
    join("linear1.", width, {{"mlp.gate_proj", hidden}, {"mlp.up_proj", hidden}});
    join("linear2.", hidden, {{"mlp.down_proj", width}});
    file.rename(theirs + "input_layernorm", ours + "norm1", {width}, false);
    file.rename(theirs + "post_attention_layernorm", ours + "norm2", {width}, false);
  }
  file.pass_over("*.rotary_emb.inv_freq");
  return embeddings;
}

nn::LanguageModelOptions gpt2_options(const Settings& config) {
  config.allow_only("scale_attn_by_inverse_layer_idx", {"false"});
  config.allow_only("n_special", {"0"});
  config.pass_over("n_ctx summary_* predict_special_tokens reorder_and_upcast_attn");
  const int64_t width = config.size("n_embd");
  auto layer = nn::LayerOptions(width, config.size("n_head"))
                   .dim_feedforward(config.size("n_inner", 4 * width))
                   .dropout(0)
                   .norm_first(true)
                   .norm_eps(config.number("layer_norm_epsilon", 1e-5))
                   .activation(activation_in(config, "activation_function", "gelu_new"));
  if (width % layer.num_heads() != 0) {
    config.refuse("n_head", fmt::format("divide n_embd ({})", width));
  }
  if (!config.flag("scale_attn_weights", true)) {
    layer.scale(1.0);
  }
  return nn::LanguageModelOptions(config.size("vocab_size"), layer)
      .num_layers(config.size("n_layer"))
      .positions(nn::AbsolutePositions::kLearned)
      .max_length(config.size("n_positions"))
      .tie_output(config.flag("tie_word_embeddings", true));
}

Weight convert_gpt2(Checkpoint& file, const nn::LanguageModelOptions& options) {
  const int64_t width = options.layer().embed_dim();
  const int64_t hidden = options.layer().dim_feedforward();
  const std::string root = file.has("wte.weight") ? "" : "transformer.";
  Weight embeddings = file.rename(root + "wte", "embedding", {options.vocab_size(), width}, false);
  file.rename(root + "wpe", "positions", {options.max_length(), width}, false);
  file.rename(root + "ln_f", "stack.norm", {width}, true);
  for (int64_t number = 0; number < options.num_layers(); ++number) {
    const std::string theirs = fmt::format("{}h.{}.", root, number);
    const std::string ours = fmt::format("stack.layers.{}.", number);
    const auto transpose = [&](const char* from, const char* to, int64_t inputs, int64_t outputs) {
      file.put(ours + to + "weight",
               transposed(file.take(theirs + from + ".weight", {inputs, outputs})));
      file.put(ours + to + "bias", file.take(theirs + from + ".bias", {outputs}));
    };
    transpose("attn.c_attn", "self_attn.in_proj_", width, 3 * width);
    transpose("attn.c_proj", "self_attn.out_proj.", width, width);
    transpose("mlp.c_fc", "linear1.", width, hidden);
    transpose("mlp.c_proj", "linear2.", hidden, width);
    file.rename(theirs + "ln_1", ours + "norm1", {width}, true);
    file.rename(theirs + "ln_2", ours + "norm2", {width}, true);
  }
  file.pass_over("*.attn.bias *.attn.masked_bias");  // the causal mask, as old releases stored it
  return embeddings;
}

}  // namespace

PretrainedLanguageModel load_language_model(const std::string& folder,
                                            const std::optional<Inference>& inference) {
  Checkpoint file(folder);
  const Settings& config = file.config;
  const std::string family = config.text("model_type");
  const bool is_gpt2 = family == "gpt2";
  config.allow_only("model_type", {R"("llama")", R"("mistral")", R"("ministral")", R"("gpt2")"});
  config.allow_only("is_encoder_decoder", {"false"});
  config.pass_over("is_decoder");
  nn::LanguageModelOptions options = is_gpt2 ? gpt2_options(config) : llama_options(config);
  const int64_t context = config.size(is_gpt2 ? "n_positions" : "max_position_embeddings");

  const Weight embeddings = is_gpt2 ? convert_gpt2(file, options) : convert_llama(file, options);
  const std::optional<Weight> output =
      file.take_output("lm_head.weight", embeddings, options.tie_output());
  if (output) {
    file.put("output.weight", *output);
    if (options.layer().bias()) {
      file.put("output.bias", zeros(options.vocab_size()));
    }
  }
  const auto windows =
      is_gpt2 ? std::vector<std::optional<int64_t>>() : windows_in(config, options.num_layers());
  const auto [weights, search] = file.finish(options.vocab_size());
  auto network =
      nn::skip_init<nn::LanguageModel>(options.tie_output(!output).scale_embeddings(false));
  for (size_t layer = 0; layer < windows.size(); ++layer) {
    network->stack->layers->at<nn::EncoderLayerImpl>(layer).self_attn->options.window_left(
        windows[layer]);
  }
  fill(*network, weights, inference);
  return {network, search, context};
}

}  // namespace examples

#include "pretrained/language_models.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include "pretrained/checkpoint.h"

namespace examples {
namespace {

namespace nn = attnops::nn;

double rotary_base_in(const Settings& config) {
  config.allow_only("rope_interleaved", {"false"});
  // transformers 4 wrote the first two, and transformers 5 writes the last.
  double base = 10000;
  for (const Settings& rope :
       {config, config.child("rope_scaling"), config.child("rope_parameters")}) {
    rope.allow_only("rope_type", {R"("default")"});
    rope.allow_only("type", {R"("default")"});
    rope.allow_only("partial_rotary_factor", {"1"});
    base = rope.number("rope_theta", base);
  }
  return base;
}

nn::LanguageModelOptions llama_options(const Settings& config) {
  const bool is_mistral = config.text("model_type") == "mistral";
  const int64_t width = config.size("hidden_size");
  const int64_t heads = config.size("num_attention_heads");
  auto layer = nn::LayerOptions(width, heads)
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
  if (is_mistral && (config.has("sliding_window") || !config.mentions("sliding_window"))) {
    layer.window_left(config.size("sliding_window", 4096) - 1);
  }
  return nn::LanguageModelOptions(config.size("vocab_size"), layer)
      .num_layers(config.size("num_hidden_layers"))
      .tie_output(config.flag("tie_word_embeddings", false));
}

void convert_llama(Checkpoint& file, const Settings& config,
                   const nn::LanguageModelOptions& options) {
  const nn::LayerOptions& layer = options.layer();
  const int64_t width = layer.embed_dim();
  const int64_t hidden = layer.dim_feedforward();
  const int64_t queries = layer.num_heads() * layer.head_dim().value_or(0);
  const int64_t keys = layer.num_kv_heads().value_or(0) * layer.head_dim().value_or(0);
  file.rename("model.embed_tokens", "embedding", {options.vocab_size(), width}, false);
  file.rename("model.norm", "stack.norm", {width}, false);
  for (int64_t number = 0; number < options.num_layers(); ++number) {
    const std::string theirs = fmt::format("model.layers.{}.", number);
    const std::string ours = fmt::format("stack.layers.{}.", number);
    // Some of their matrices, each with its rows, one above the other.
    const auto join = [&](const std::string& name, int64_t inputs,
                          std::initializer_list<std::pair<std::string, int64_t>> parts) {
      std::vector<at::Tensor> weights;
      std::vector<at::Tensor> biases;
      for (const auto& [part, rows] : parts) {
        weights.push_back(file.take(theirs + part + ".weight", {rows, inputs}));
        const bool has_bias =
            config.flag(part.starts_with("mlp") ? "mlp_bias" : "attention_bias", false);
        biases.push_back(has_bias ? file.take(theirs + part + ".bias", {rows}) : at::zeros({rows}));
      }
      file.converted[ours + name + "weight"] = at::cat(weights);
      if (layer.bias()) {
        file.converted[ours + name + "bias"] = at::cat(biases);
      }
    };
    join("self_attn.in_proj_", width,
         {{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}});
    join("self_attn.out_proj.", queries, {{"self_attn.o_proj", width}});
    join("linear1.", width, {{"mlp.gate_proj", hidden}, {"mlp.up_proj", hidden}});
    join("linear2.", hidden, {{"mlp.down_proj", width}});
    file.rename(theirs + "input_layernorm", ours + "norm1", {width}, false);
    file.rename(theirs + "post_attention_layernorm", ours + "norm2", {width}, false);
    file.discard(theirs + "self_attn.rotary_emb.inv_freq");
  }
}

nn::LanguageModelOptions gpt2_options(const Settings& config) {
  config.allow_only("scale_attn_by_inverse_layer_idx", {"false"});
  config.allow_only("add_cross_attention", {"false"});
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

void convert_gpt2(Checkpoint& file, const nn::LanguageModelOptions& options) {
  const int64_t width = options.layer().embed_dim();
  const int64_t hidden = options.layer().dim_feedforward();
  const std::string root = file.has("wte.weight") ? "" : "transformer.";
  file.rename(root + "wte", "embedding", {options.vocab_size(), width}, false);
  file.rename(root + "wpe", "positions", {options.max_length(), width}, false);
  file.rename(root + "ln_f", "stack.norm", {width}, true);
  for (int64_t number = 0; number < options.num_layers(); ++number) {
    const std::string theirs = fmt::format("{}h.{}.", root, number);
    const std::string ours = fmt::format("stack.layers.{}.", number);
    const auto transpose = [&](const char* from, const char* to, int64_t inputs, int64_t outputs) {
      file.converted[ours + to + "weight"] =
          file.take(theirs + from + ".weight", {inputs, outputs}).t();
      file.converted[ours + to + "bias"] = file.take(theirs + from + ".bias", {outputs});
    };
    transpose("attn.c_attn", "self_attn.in_proj_", width, 3 * width);
    transpose("attn.c_proj", "self_attn.out_proj.", width, width);
    transpose("mlp.c_fc", "linear1.", width, hidden);
    transpose("mlp.c_proj", "linear2.", hidden, width);
    file.rename(theirs + "ln_1", ours + "norm1", {width}, true);
    file.rename(theirs + "ln_2", ours + "norm2", {width}, true);
    // The causal mask, as old releases stored it.
    file.discard(theirs + "attn.bias");
    file.discard(theirs + "attn.masked_bias");
  }
}

}  // namespace

PretrainedLanguageModel load_language_model(const std::string& folder) {
  const Settings config(folder + "/config.json");
  const Settings generation = Settings::if_present(folder + "/generation_config.json");
  const bool is_gpt2 = config.text("model_type") == "gpt2";
  config.allow_only("model_type", {R"("llama")", R"("mistral")", R"("gpt2")"});
  config.allow_only("quantization_config", {});
  config.allow_only("is_causal", {"true"});
  refuse_logit_rules(generation);
  generation.allow_only("suppress_tokens", {"[]"});
  generation.allow_only("begin_suppress_tokens", {"[]"});
  nn::LanguageModelOptions options = is_gpt2 ? gpt2_options(config) : llama_options(config);
  const Tokens end_tokens = (generation.has("eos_token_id") ? generation : config)
                                .indices("eos_token_id", options.vocab_size());
  const int64_t context = config.size(is_gpt2 ? "n_positions" : "max_position_embeddings");

  Checkpoint file(folder);
  is_gpt2 ? convert_gpt2(file, options) : convert_llama(file, config, options);
  const at::Tensor output =
      file.take_output("lm_head.weight", file.converted["embedding.weight"], options.tie_output());
  if (output.defined()) {
    file.converted["output.weight"] = output;
    if (options.layer().bias()) {
      file.converted["output.bias"] = at::zeros({options.vocab_size()});
    }
  }
  file.finish();
  nn::LanguageModel network(options.tie_output(!output.defined()).scale_embeddings(false));
  nn::load_state_dict(*network, file.converted);
  network->eval();
  return {network, end_tokens, context};
}

}  // namespace examples

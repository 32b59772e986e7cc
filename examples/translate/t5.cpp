#include "translate/t5.h"

#include <ATen/ops/cat.h>
#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "common/text.h"
#include "translate/safetensors.h"

namespace examples::translate {
namespace {

namespace nn = attnops::nn;

nn::EncoderDecoderOptions options_of(const nlohmann::json& config) {
  // Later T5 models have gated layers and an output matrix of their own.
  const std::string kind =
      config.value("model_type", "") + " with " + config.value("feed_forward_proj", "relu");
  if (kind != "t5 with relu") {
    throw std::invalid_argument("the model must be t5 with relu, got " + kind);
  }
  for (const char* name : {"tie_word_embeddings", "scale_decoder_outputs"}) {
    TORCH_CHECK(config.value(name, true), name, " must be true in config.json, got false");
  }
  const auto integer = [&](const char* name) { return config.at(name).get<int64_t>(); };
  const auto layer =
      nn::LayerOptions(integer("d_model"), integer("num_heads"))
          .head_dim(integer("d_kv"))
          .dim_feedforward(integer("d_ff"))
          .norm_first(true)
          .norm(nn::Normalization::kRmsNorm)
          .norm_eps(config.at("layer_norm_epsilon").get<double>())
          .bias(false)
          .scale(1.0)
          .positions(nn::RelativePositionOptions(nn::RelativePositions::kBuckets)
                         .num_buckets(integer("relative_attention_num_buckets"))
                         .max_distance(config.value("relative_attention_max_distance", 128)));
  return nn::EncoderDecoderOptions(integer("vocab_size"), integer("vocab_size"), layer)
      .num_encoder_layers(integer("num_layers"))
      .num_decoder_layers(config.value("num_decoder_layers", integer("num_layers")))
      .share_embeddings(true)
      .tie_output(true)
      .scale_embeddings(false);
}

nn::StateDict read_weights(const std::string& path, const nn::EncoderDecoderOptions& options) {
  const nn::StateDict theirs = read_safetensors(path);
  // Each is checked here, before a model of the configuration's size is allocated.
  const auto weight = [&](const std::string& module, at::IntArrayRef shape) {
    const auto found = theirs.find(module + ".weight");
    TORCH_CHECK(found != theirs.end(), path, " has no ", module, ".weight");
    const at::Tensor& tensor = found->second;
    TORCH_CHECK(tensor.sizes() == shape, path, ": by config.json, ", module,
                ".weight must have shape ", shape, ", got ", tensor.sizes());
    TORCH_CHECK(std::isfinite(tensor.sum(at::kDouble).item<double>()), path, ": ", module,
                ".weight must be finite, got NaN or inf");
    return tensor;
  };
  const nn::LayerOptions& sizes = options.layer();
  const int64_t width = sizes.embed_dim();
  const int64_t heads_width = sizes.num_heads() * sizes.head_dim().value_or(0);
  nn::StateDict ours{
      {"target_embedding.weight", weight("shared", {options.target_vocab_size(), width})}};
  for (const std::string stack : {"encoder", "decoder"}) {
    const bool is_decoder = stack == "decoder";
    ours[stack + ".norm.weight"] = weight(stack + ".final_layer_norm", {width});
    const int64_t layers = is_decoder ? options.num_decoder_layers() : options.num_encoder_layers();
    for (int64_t layer = 0; layer < layers; ++layer) {
      const auto set = [&](const std::string& name, const at::Tensor& value) {
        ours[fmt::format("{}.layers.{}.{}", stack, layer, name)] = value;
      };
      // T5 numbers a layer's blocks: self-attention, any cross-attention, then feed-forward.
      const auto get = [&](int block, const std::string& name, at::IntArrayRef shape) {
        return weight(fmt::format("{}.block.{}.layer.{}.{}", stack, layer, block, name), shape);
      };
      const auto set_attention = [&](const std::string& to, int block, const std::string& from) {
        const auto input = [&](const char* part) {
          return get(block, from + part, {heads_width, width});
        };
        set(to + ".in_proj_weight", at::cat({input(".q"), input(".k"), input(".v")}));
        set(to + ".out_proj.weight", get(block, from + ".o", {width, heads_width}));
      };
      set_attention("self_attn", 0, "SelfAttention");
      set("self_attn.relative_bias",
          weight(stack + ".block.0.layer.0.SelfAttention.relative_attention_bias",
                 {sizes.positions().num_buckets(), sizes.num_heads()})
              .t());
      if (is_decoder) {
        set_attention("multihead_attn", 1, "EncDecAttention");
      }
      const int last = is_decoder ? 2 : 1;
      set("linear1.weight", get(last, "DenseReluDense.wi", {sizes.dim_feedforward(), width}));
      set("linear2.weight", get(last, "DenseReluDense.wo", {width, sizes.dim_feedforward()}));
      for (int block = 0; block <= last; ++block) {
        set(fmt::format("norm{}.weight", block + 1), get(block, "layer_norm", {width}));
      }
    }
  }
  for (const auto& [stack, layers] : {std::pair("encoder", options.num_encoder_layers()),
                                      std::pair("decoder", options.num_decoder_layers())}) {
    const std::string next = fmt::format("{}.block.{}.layer.0.layer_norm.weight", stack, layers);
    TORCH_CHECK(!theirs.contains(next), path, ": by config.json, the ", stack, " must have ",
                layers, " layers, got more");
  }
  return ours;
}

}  // namespace

T5 load_t5(const std::string& folder) try {
  const auto config = nlohmann::json::parse(read_file(folder + "/config.json"));
  const nn::EncoderDecoderOptions options = options_of(config);
  const nn::StateDict weights = read_weights(folder + "/model.safetensors", options);
  T5 model{nn::EncoderDecoder(options), config.at("decoder_start_token_id").get<int64_t>(),
           config.at("eos_token_id").get<int64_t>()};
  nn::load_state_dict(*model.network, weights);
  model.network->eval();
  return model;
} catch (const nlohmann::json::exception& error) {
  throw std::runtime_error(fmt::format("cannot read {}/config.json: {}", folder, error.what()));
}

}  // namespace examples::translate

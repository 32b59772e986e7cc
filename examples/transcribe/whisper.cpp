#include "transcribe/whisper.h"

#include <fmt/format.h>

#include "pretrained/checkpoint.h"
#include "transcribe/recording.h"
#include "transcribe/spectrogram.h"

namespace examples::transcribe {
namespace {

namespace nn = attnops::nn;

nn::EncoderDecoderOptions whisper_options(const Settings& config) {
  if (config.text("model_type") != "whisper") {
    config.refuse("model_type", R"(be "whisper")");
  }
  config.allow_only("quantization_config", {});
  config.allow_only("scale_embedding", {"false"});
  const auto in_both_stacks = [&](const std::string& name) {
    const int64_t value = config.size("encoder_" + name);
    config.allow_only("decoder_" + name, {fmt::to_string(value)});
    return value;
  };
  const int64_t width = config.size("d_model");
  const auto layer = nn::LayerOptions(width, in_both_stacks("attention_heads"))
                         .dim_feedforward(in_both_stacks("ffn_dim"))
                         .dropout(0)
                         .norm_first(true)
                         .activation(activation_in(config, "activation_function", "gelu"));
  if (width % layer.num_heads() != 0) {
    config.refuse("encoder_attention_heads", fmt::format("divide d_model ({})", width));
  }
  return nn::EncoderDecoderOptions(0, config.size("vocab_size"), layer)
      .source_dim(width)
      .num_encoder_layers(config.size("encoder_layers"))
      .num_decoder_layers(config.size("decoder_layers"))
      .positions(nn::AbsolutePositions::kLearned)
      .max_source_length(config.size("max_source_positions"))
      .max_length(config.size("max_target_positions"))
      .scale_embeddings(false)
      .scale_tied_logits(false);
}

void convert_stack(Checkpoint& file, const std::string& stack, int64_t layers,
                   const nn::LayerOptions& sizes) {
  const int64_t width = sizes.embed_dim();
  const bool is_decoder = stack == "decoder";
  file.rename("model." + stack + ".layer_norm", stack + ".norm", {width}, true);
  for (int64_t number = 0; number < layers; ++number) {
    const std::string ours = fmt::format("{}.layers.{}.", stack, number);
    const std::string theirs = "model." + ours;
    const auto convert_attention = [&](const char* their_name, const char* our_name,
                                       const char* norm) {
      const std::string from = theirs + their_name;
      const std::string to = ours + our_name;
      const auto weight = [&](const char* part) { return file.take(from + part, {width, width}); };
      const auto bias = [&](const char* part) { return file.take(from + part, {width}); };
      file.converted[to + ".in_proj_weight"] =
          at::cat({weight(".q_proj.weight"), weight(".k_proj.weight"), weight(".v_proj.weight")});
      file.converted[to + ".in_proj_bias"] =
          at::cat({bias(".q_proj.bias"), at::zeros({width}), bias(".v_proj.bias")});
      file.rename(from + ".out_proj", to + ".out_proj", {width, width}, true);
      file.rename(from + "_layer_norm", ours + norm, {width}, true);
    };
    convert_attention("self_attn", "self_attn", "norm1");
    if (is_decoder) {
      convert_attention("encoder_attn", "multihead_attn", "norm2");
    }
    file.rename(theirs + "fc1", ours + "linear1", {sizes.dim_feedforward(), width}, true);
    file.rename(theirs + "fc2", ours + "linear2", {width, sizes.dim_feedforward()}, true);
    file.rename(theirs + "final_layer_norm", ours + (is_decoder ? "norm3" : "norm2"), {width},
                true);
  }
}

void check_preprocessor(const Settings& audio, int64_t bins, int64_t samples) {
  const auto require = [&](const char* name, auto value) {
    audio.allow_only(name, {fmt::to_string(value)});
  };
  require("feature_size", bins);
  require("sampling_rate", kSampleRate);
  require("hop_length", kHop);
  require("n_fft", kFourierSize);
  require("chunk_length", static_cast<double>(samples) / kSampleRate);
  require("padding_value", 0);
  require("dither", 0);
  require("padding_side", R"("right")");
}

void read_tokens(Whisper& model, const Settings& generation,
                 const nn::EncoderDecoderOptions& options) {
  const int64_t count = options.target_vocab_size();
  refuse_logit_rules(generation);
  model.start_token = generation.index("decoder_start_token_id", count);
  const Tokens ends = generation.indices("eos_token_id", count);
  if (ends.size() != 1) {
    generation.refuse("eos_token_id", "be one token");
  }
  model.end_token = ends[0];
  model.no_timestamps_token = generation.index("no_timestamps_token_id", count);
  model.suppressed = generation.indices("suppress_tokens", count);
  model.suppressed_at_first = generation.indices("begin_suppress_tokens", count);
  if (generation.flag("is_multilingual", generation.has("lang_to_id"))) {
    const Settings languages = generation.child("lang_to_id");
    for (const std::string& name : languages.names()) {
      if (name.size() <= 4) {
        generation.refuse("lang_to_id", "have names such as <|en|>");
      }
      model.language_tokens[name.substr(2, name.size() - 4)] = languages.index(name, count);
    }
    model.transcribe_token = generation.child("task_to_id").index("transcribe", count);
  }

  const int64_t layers = options.num_decoder_layers();
  const int64_t heads = options.layer().num_heads();
  const Tokens listed = generation.indices("alignment_heads", INT32_MAX);
  for (size_t n = 0; n + 1 < listed.size(); n += 2) {
    // Distilled models keep their teacher's list.
    if (listed[n] < layers && listed[n + 1] < heads) {
      model.alignment_heads.emplace_back(listed[n], listed[n + 1]);
    }
  }
  if (model.alignment_heads.empty()) {
    for (int64_t n = layers / 2 * heads; n < layers * heads; ++n) {
      model.alignment_heads.emplace_back(n / heads, n % heads);
    }
  }
}

}  // namespace

Whisper::Whisper(const std::string& folder, at::Device device) {
  const Settings config(folder + "/config.json");
  nn::EncoderDecoderOptions options = whisper_options(config);
  const int64_t width = options.layer().embed_dim();
  const int64_t bins = config.size("num_mel_bins");
  const int64_t positions = config.size("max_source_positions");
  check_preprocessor(Settings::if_present(folder + "/preprocessor_config.json"), bins,
                     2 * kHop * positions);

  Checkpoint file(folder);
  file.rename("model.encoder.conv1", "first", {width, bins, 3}, true);
  file.rename("model.encoder.conv2", "second", {width, width, 3}, true);
  for (const auto& [name, weight] : std::exchange(file.converted, {})) {
    convolutions_[name] = weight.to(device, at::kFloat);
  }
  file.rename("model.encoder.embed_positions", "source_positions", {positions, width}, false);
  file.rename("model.decoder.embed_positions", "target_positions", {options.max_length(), width},
              false);
  file.rename("model.decoder.embed_tokens", "target_embedding",
              {options.target_vocab_size(), width}, false);
  convert_stack(file, "encoder", options.num_encoder_layers(), options.layer());
  convert_stack(file, "decoder", options.num_decoder_layers(), options.layer());
  const at::Tensor output =
      file.take_output("proj_out.weight", file.converted["target_embedding.weight"],
                       config.flag("tie_word_embeddings", true));
  if (output.defined()) {
    file.converted["output.weight"] = output;
    file.converted["output.bias"] = at::zeros({output.size(0)});
  }
  file.finish();
  read_tokens(*this, Settings(folder + "/generation_config.json"), options);
  network = nn::EncoderDecoder(options.tie_output(!output.defined()));
  nn::load_state_dict(*network, file.converted);
  network->eval();
  network->to(device);
}

int64_t Whisper::window_samples() const {
  return 2 * kHop * network->source_positions->weight.size(0);
}

at::Tensor Whisper::features_of(const std::vector<float>& samples) const {
  const auto convolve = [&](const at::Tensor& x, const std::string& name, int64_t stride) {
    return at::gelu(at::conv1d(x, convolutions_.at(name + ".weight"),
                               convolutions_.at(name + ".bias"), stride,
                               /*padding=*/at::IntArrayRef{1}));
  };
  const at::Tensor& weight = convolutions_.at("first.weight");
  const at::Tensor mel = log_mel_spectrogram(samples, weight.size(1), window_samples() / kHop);
  return convolve(convolve(mel.to(weight.device()), "first", 1), "second", 2).t();
}

}  // namespace examples::transcribe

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
  config.allow_only("is_encoder_decoder", {"true"});
  config.allow_only("is_decoder", {"false"});
  config.allow_only("median_filter_width", {"7"});
  // For training, and for a classifier's head.
  config.pass_over("apply_spec_augment mask_* classifier_proj_size use_weighted_layer_sum");
  config.allow_only("num_hidden_layers", {fmt::to_string(config.size("encoder_layers"))});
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
      file.put(to + ".in_proj_weight", joined({weight(".q_proj.weight"), weight(".k_proj.weight"),
                                               weight(".v_proj.weight")}));
      file.put(to + ".in_proj_bias",
               joined({bias(".q_proj.bias"), zeros(width), bias(".v_proj.bias")}));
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
  require("do_normalize", false);
  // transformers works these out again, or they only describe the file.
  audio.pass_over(
      "n_samples nb_max_frames mel_filters feature_extractor_type processor_class "
      "return_attention_mask _* *_version");
  audio.refuse_unread();
}

}  // namespace

Whisper::Whisper(const std::string& folder, const std::string& language,
                 const Inference& inference) {
  Checkpoint file(folder);
  const Settings& config = file.config;
  nn::EncoderDecoderOptions options = whisper_options(config);
  const int64_t width = options.layer().embed_dim();
  const int64_t bins = config.size("num_mel_bins");
  const int64_t positions = config.size("max_source_positions");
  // transformers 5 saves a processor's settings in one file, which comes first.
  const Settings processor = Settings::if_present(folder + "/processor_config.json");
  check_preprocessor(processor.has("feature_extractor")
                         ? processor.child("feature_extractor")
                         : Settings::if_present(folder + "/preprocessor_config.json"),
                     bins, 2 * kHop * positions);

  for (const auto& [name, inputs] :
       {std::pair<std::string, int64_t>("conv1", bins), {"conv2", width}}) {
    const std::string theirs = "model.encoder." + name;
    convolutions_[name + ".weight"] =
        file.take(theirs + ".weight", {width, inputs, 3}).read().to(inference.device, at::kFloat);
    convolutions_[name + ".bias"] =
        file.take(theirs + ".bias", {width}).read().to(inference.device, at::kFloat);
  }
  file.rename("model.encoder.embed_positions", "source_positions", {positions, width}, false);
  file.rename("model.decoder.embed_positions", "target_positions", {options.max_length(), width},
              false);
  const Weight embeddings = file.rename("model.decoder.embed_tokens", "target_embedding",
                                        {options.target_vocab_size(), width}, false);
  convert_stack(file, "encoder", options.num_encoder_layers(), options.layer());
  convert_stack(file, "decoder", options.num_decoder_layers(), options.layer());
  const std::optional<Weight> output =
      file.take_output("proj_out.weight", embeddings, config.flag("tie_word_embeddings", true));
  if (output) {
    file.put("output.weight", *output);
    file.put("output.bias", zeros(options.target_vocab_size()));
  }
  settings = read_whisper_settings(file, language, options);
  const Checkpoint::Contents contents = file.finish(options.target_vocab_size());
  search = contents.search;
  network = nn::skip_init<nn::EncoderDecoder>(options.tie_output(!output));
  fill(*network, contents.weights, inference);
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
  const at::Tensor& weight = convolutions_.at("conv1.weight");
  const at::Tensor mel = log_mel_spectrogram(samples, weight.size(1), window_samples() / kHop);
  return convolve(convolve(mel.to(weight.device()), "conv1", 1), "conv2", 2).t();
}

}  // namespace examples::transcribe

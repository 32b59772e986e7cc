#include "attnops/models/speech_to_text.h"

#include <fmt/format.h>

#include <cmath>
#include <stdexcept>

#include "models/batches.h"
#include "models/families/families.h"
#include "models/speech/spectrogram.h"
#include "models/speech/whisper_settings.h"

namespace attnops::models {
namespace {

void check_preprocessor(detail::Checkpoint& file, int64_t bins, int64_t samples) {
  // transformers 5 saves a processor's settings in one file, which comes first.
  const auto kept = [&](const std::string& name) {
    file.keep_file(name);
    return detail::Settings::if_present(file.folder + "/" + name);
  };
  const detail::Settings processor = kept("processor_config.json");
  const detail::Settings audio = processor.has("feature_extractor")
                                     ? processor.child("feature_extractor")
                                     : kept("preprocessor_config.json");
  const auto require = [&](const char* name, auto value) {
    audio.allow_only(name, {fmt::to_string(value)});
  };
  require("feature_size", bins);
  require("sampling_rate", detail::kSampleRate);
  require("hop_length", detail::kHop);
  require("n_fft", detail::kFourierSize);
  require("chunk_length", static_cast<double>(samples) / detail::kSampleRate);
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

Tokens WhisperSettings::prompt_for(const at::Tensor& logits) const {
  Tokens prompt{start_token};
  if (language_tokens.size() > 1) {
    const at::Tensor choices = at::tensor(language_tokens, at::kLong).to(logits.device());
    prompt.push_back(language_tokens[logits.index_select(0, choices).argmax().item<int64_t>()]);
  } else {
    prompt.insert(prompt.end(), language_tokens.begin(), language_tokens.end());
  }
  if (task_token) {
    prompt.push_back(*task_token);
  }
  prompt.push_back(no_timestamps_token);
  return prompt;
}

void WhisperSettings::suppress(at::Tensor& logits, int64_t length) const {
  logits.index_fill_(1, at::tensor(suppressed, at::kLong).to(logits.device()), -INFINITY);
  if (length == 0) {
    logits.index_fill_(1, at::tensor(suppressed_at_first, at::kLong).to(logits.device()),
                       -INFINITY);
  }
}

SpeechToText::SpeechToText(const std::string& folder, const LoadOptions& options,
                           const std::string& language)
    : SpeechToText(detail::Checkpoint(folder, ModelKind::kSpeechToText), options, language) {}

SpeechToText::SpeechToText(detail::Checkpoint&& file, const LoadOptions& options,
                           const std::string& language)
    : Pretrained(file) {
  file.config.allow_only("is_encoder_decoder", {"true"});
  file.config.allow_only("is_decoder", {"false"});
  network = detail::read_whisper(file);
  check_preprocessor(file, network->conv1_weight.size(1), max_samples());
  settings = detail::read_whisper_settings(file, tokenizer, language, network->options);
  search = SearchSettings(file.generation, network->options.target_vocab_size(),
                          network->options.max_length());
  finish_loading(file, *network, options);
}

int64_t SpeechToText::max_samples() const {
  return 2 * detail::kHop * network->source_positions->weight.size(0);
}

bool SpeechToText::is_marker(int64_t token) const {
  return (token >= settings.end_token && token <= settings.no_timestamps_token) ||
         settings.is_timestamp(token);
}

int64_t SpeechToText::prompt_length() const {
  return 2 + (settings.language_tokens.empty() ? 0 : 1) + (settings.task_token ? 1 : 0);
}

at::Tensor SpeechToText::features_of(const std::vector<at::Tensor>& sounds) const {
  const at::Tensor& weight = network->conv1_weight;
  const int64_t frames = max_samples() / detail::kHop;
  // Bins come before frames in memory, as the convolutions read them.
  const at::Tensor features = at::empty({std::ssize(sounds), weight.size(1), frames}, at::kFloat);
  for (int64_t n = 0; n < std::ssize(sounds); ++n) {
    const at::Tensor& sound = sounds[n];
    TORCH_CHECK(
        sound.defined() && sound.dim() == 1 && sound.is_floating_point(), "sounds[", n,
        "] must be a vector of floating-point samples, got ",
        sound.defined() ? c10::str(sound.scalar_type(), " of shape ", sound.sizes()) : "none");
    TORCH_CHECK(sound.numel() <= max_samples(), "sounds[", n, "] must have at most ", max_samples(),
                " samples, got ", sound.numel());
    features[n].copy_(
        detail::log_mel_spectrogram(sound.to(at::kCPU, at::kFloat), weight.size(1), frames));
  }
  return features.to(weight.device(), weight.scalar_type()).transpose(1, 2);
}

std::vector<std::string> SpeechToText::generate(const std::vector<at::Tensor>& sounds,
                                                nn::GenerationOptions options) {
  TORCH_CHECK(!settings.always_has_timestamps,
              "for generate, the checkpoint's return_timestamps must be false, got true");
  const int64_t room = network->options.max_length() - prompt_length();
  TORCH_CHECK(options.max_tokens() <= room, "max_tokens must be within the model's ", room,
              " positions after its prompt, got ", options.max_tokens());
  if (sounds.empty()) {
    return {};
  }
  const at::NoGradGuard no_grad;
  const auto decoder = network->searchable(features_of(sounds));
  const at::Device device = network->conv1_weight.device();
  const auto starts = detail::pad(std::vector(sounds.size(), Tokens{settings.start_token}), device);
  const at::Tensor first = decoder->start(starts.tokens, starts.lengths, false).output;
  std::vector<Tokens> prompts;
  for (const at::Tensor& logits : first.unbind()) {
    prompts.push_back(settings.prompt_for(logits));
  }
  options.logits_hook([this, own = options.logits_hook()](
                          at::Tensor& logits, const at::Tensor& rows, const at::Tensor& tokens) {
    settings.suppress(logits, tokens.size(1));
    if (own) {
      own(logits, rows, tokens);
    }
  });
  std::vector<std::string> texts;
  for (Tokens& output : detail::outputs_of(
           nn::search(*decoder, detail::pad(prompts, device).tokens, options), options)) {
    std::erase_if(output, [&](int64_t token) { return is_marker(token); });
    texts.push_back(tokenizer.decode(output));
  }
  return texts;
}

std::vector<std::string> SpeechToText::generate(const std::vector<at::Tensor>& sounds) {
  // Whisper's max_length does not count the prompt.
  nn::GenerationOptions options = search.options(/*prompt_length=*/0);
  const int64_t room = network->options.max_length() - prompt_length();
  return generate(sounds, options.max_tokens(std::min(options.max_tokens(), room)));
}

at::Tensor SpeechToText::loss(const std::vector<at::Tensor>& sounds,
                              const std::vector<std::string>& texts) {
  check_can_train();
  TORCH_CHECK(texts.size() == sounds.size(), "texts must have one for each of the ", sounds.size(),
              " sounds, got ", texts.size());
  TORCH_CHECK(settings.language_tokens.size() <= 1,
              "loss needs a model that was loaded with a language, got none");
  // As in transformers, the prompt is learned too.
  const Tokens prompt = settings.prompt_for({});
  std::vector<Example> examples;
  for (const std::string& text : texts) {
    Tokens output = tokenizer.encode(text, /*add_special_tokens=*/false);
    output.insert(output.begin(), prompt.begin() + 1, prompt.end());
    output.push_back(settings.end_token);
    if (std::ssize(output) > network->options.max_length()) {
      throw std::invalid_argument(
          fmt::format("texts[{}] and its prompt must fit the model's {} tokens, got {}",
                      examples.size(), network->options.max_length(), output.size()));
    }
    examples.push_back({{settings.start_token}, std::move(output)});
  }
  const detail::Lesson lesson(examples, network->conv1_weight.device());
  return network->loss(features_of(sounds), lesson.inputs.tokens, lesson.labels,
                       nn::SequenceMasks().target_lengths(lesson.inputs.lengths));
}

}  // namespace attnops::models

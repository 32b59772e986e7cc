#include "transcribe/hearing.h"

#include <cmath>
#include <limits>

#include "common/batches.h"

namespace examples::transcribe {
namespace {

/// The model writes something even for noise. It is dropped if the model found speech unlikely, and
/// was also unsure of the text: in the mean log-probability of its tokens.
constexpr double kNoSpeech = 0.6;
constexpr double kSureText = -0.5;

/// `first` is the logits after the start token.
Tokens prompt_for(const Whisper& model, const std::string& language, const at::Tensor& first) {
  if (model.language_tokens.empty()) {
    return {model.start_token, model.no_timestamps_token};
  }
  Tokens choices;
  for (const auto& [name, token] : model.language_tokens) {
    if (language.empty() || name == language) {
      choices.push_back(token);
    }
  }
  const auto likeliest = first.index_select(0, at::tensor(choices)).argmax().item<int64_t>();
  return {model.start_token, choices[likeliest], model.transcribe_token, model.no_timestamps_token};
}

}  // namespace

std::vector<Heard> hear(Whisper& model, const at::Tensor& features, const std::string& language,
                        int64_t beam_size) {
  const int64_t windows = features.size(0);
  const at::Device device = features.device();
  const auto decoder = model.network->searchable(features);
  const Padded starts = pad(std::vector(windows, Tokens{model.start_token}), device);
  const at::Tensor first = decoder->start(starts.tokens, starts.lengths, false).output.cpu();
  std::vector<Tokens> prompts;
  prompts.reserve(windows);
  for (int64_t window = 0; window < windows; ++window) {
    prompts.push_back(prompt_for(model, language, first[window]));
  }

  const at::Tensor always = at::tensor(model.suppressed, at::kLong).to(device);
  const at::Tensor at_first = at::tensor(model.suppressed_at_first, at::kLong).to(device);
  const auto suppress = [&](at::Tensor& logits, const at::Tensor& /*prompts*/,
                            const at::Tensor& tokens) {
    constexpr float kNever = -std::numeric_limits<float>::infinity();
    logits.index_fill_(1, tokens.size(1) == 0 ? at::cat({always, at_first}) : always, kNever);
  };
  const int64_t room = model.network->options.max_length() - std::ssize(prompts[0]);
  const attnops::nn::Hypotheses best = attnops::nn::search(*decoder, pad(prompts, device).tokens,
                                                           attnops::nn::GenerationOptions(room)
                                                               .end_tokens({model.end_token})
                                                               .beam_size(beam_size)
                                                               .length_penalty(1.0)
                                                               .logits_hook(suppress));

  // In every Whisper, the token for no speech comes just before the one for no times.
  const at::Tensor no_speech = first.softmax(1).select(1, model.no_timestamps_token - 1);
  std::vector<Heard> results;
  for (int64_t window = 0; window < windows; ++window) {
    const auto score = best.scores[window].item<double>();
    TORCH_CHECK(std::isfinite(score), "the model's weights give logits that are not finite");
    Heard& heard = results.emplace_back();
    heard.prompt = prompts[window];
    heard.steps = best.lengths[window].item<int64_t>();
    if (no_speech[window].item<double>() < kNoSpeech || score > kSureText) {
      heard.text = to_tokens(best.tokens[window][0].slice(0, 0, heard.steps));
      heard.is_cut = std::erase(heard.text, model.end_token) == 0;
    }
  }
  return results;
}

}  // namespace examples::transcribe

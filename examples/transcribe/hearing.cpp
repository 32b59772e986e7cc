#include "transcribe/hearing.h"

#include <cmath>
#include <limits>

#include "common/batches.h"

namespace examples::transcribe {
namespace {

/// Below this probability of no speech, a window holds speech whatever its text is.
constexpr double kClearSpeech = 0.3;

/// The model writes something even for noise. It is kept if the model was sure of it, or found a
/// mean token of it likelier than no speech. A text that never ends is a loop, which it is sure of
/// too.
bool is_speech(double no_speech, double mean_log_prob, bool has_ended) {
  const double sureness = has_ended ? std::exp(mean_log_prob) : 0;
  return no_speech < kClearSpeech || no_speech < sureness || sureness > 0.6;
}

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
  const auto search = [&](int64_t beam) {
    return attnops::nn::search(*decoder, pad(prompts, device).tokens,
                               attnops::nn::GenerationOptions(room)
                                   .end_tokens({model.end_token})
                                   .beam_size(beam)
                                   .length_penalty(1.0)
                                   .logits_hook(suppress));
  };
  const attnops::nn::Hypotheses best = search(beam_size);

  // In every Whisper, the token for no speech comes just before the one for no times.
  const at::Tensor no_speech = first.softmax(1).select(1, model.no_timestamps_token - 1);
  // A beam finds a likely text even in noise, so the greedy one is judged.
  const bool is_doubtful = no_speech.max().item<double>() >= kClearSpeech;
  const attnops::nn::Hypotheses judged = beam_size > 1 && is_doubtful ? search(1) : best;
  std::vector<Heard> results;
  for (int64_t window = 0; window < windows; ++window) {
    const auto score = best.scores[window].item<double>();
    TORCH_CHECK(std::isfinite(score), "the model's weights give logits that are not finite");
    Heard& heard = results.emplace_back();
    heard.prompt = prompts[window];
    heard.steps = best.lengths[window].item<int64_t>();
    if (is_speech(no_speech[window].item<double>(), judged.scores[window].item<double>(),
                  judged.lengths[window].item<int64_t>() < room)) {
      heard.text = to_tokens(best.tokens[window][0].slice(0, 0, heard.steps));
      heard.is_cut = std::erase(heard.text, model.end_token) == 0;
    }
  }
  return results;
}

}  // namespace examples::transcribe

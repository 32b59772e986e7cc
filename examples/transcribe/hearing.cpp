#include "transcribe/hearing.h"

#include <cmath>
#include <numeric>

#include "common/batches.h"
#include "common/decoding.h"
#include "transcribe/timestamps.h"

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

/// One pass of the model over a batch of windows, which it encodes once for all its searches.
class Hearing {
 public:
  Hearing(Whisper& model, std::vector<Heard>& batch, int64_t beam_size)
      : model_(model), settings_(model.settings), batch_(batch), beam_size_(beam_size) {
    std::vector<at::Tensor> sounds;
    sounds.reserve(batch.size());
    for (const Heard& heard : batch) {
      sounds.push_back(at::tensor(heard.window.samples));
    }
    device_ = model.network->conv1_weight.device();
    decoder_ = model.network->searchable(model.features_of(std::exchange(sounds, {})));
    const at::Tensor first = logits_after(std::vector(batch.size(), Tokens{settings_.start_token}));
    // In every Whisper, the token for no speech comes just before the one for no times.
    no_speech_ = first.softmax(1).select(1, settings_.no_timestamps_token - 1);
    for (size_t n = 0; n < batch.size(); ++n) {
      if (batch[n].prompt.empty()) {
        batch[n].prompt = settings_.prompt_for(first[n]);
      }
    }
  }

  /// Fills in each text. Gives for each window the rest that its text has not reached, if any.
  std::vector<Window> run() {
    Choice is_plain(batch_.size());
    for (size_t n = 0; n < batch_.size(); ++n) {
      is_plain[n] = settings_.timestamps == 0 ||
                    (is_one_utterance(batch_[n].window) && !settings_.always_has_timestamps);
    }
    decode(is_plain, /*with_times=*/false);
    Choice needs_times = stops_early(is_plain);
    for (size_t n = 0; n < batch_.size(); ++n) {
      needs_times[n] = needs_times[n] || !is_plain[n];
    }
    decode(needs_times, /*with_times=*/true);

    std::vector<Window> rests(batch_.size());
    for (size_t n = 0; n < batch_.size(); ++n) {
      if (!needs_times[n]) {
        continue;
      }
      Heard& heard = batch_[n];
      const Segments segments = read_segments(settings_, heard.text);
      heard.text = segments.closed;
      if (segments.end > 0 && has_sound_after(heard.window, segments.end)) {
        rests[n] = heard.window.split_off(segments.end);
        heard.is_cut = false;
      } else {
        heard.text.insert(heard.text.end(), segments.open.begin(), segments.open.end());
      }
    }
    return rests;
  }

 private:
  /// Of some windows of the batch.
  using Choice = std::vector<bool>;

  at::Tensor logits_after(const std::vector<Tokens>& rows) {
    const Padded padded = pad(rows, device_);
    return decoder_->start(padded.tokens, padded.lengths, /*with_weights=*/false).output.cpu();
  }

  int64_t room() const {
    return model_.network->options.max_length() - std::ssize(batch_[0].prompt);
  }

  attnops::nn::GenerationOptions options() const { return model_.search.greedy(room()); }

  /// The windows that are not chosen end at once.
  attnops::nn::Hypotheses search(const Choice& chosen, bool with_times, int64_t beam_size) {
    std::vector<Tokens> prompts;
    Tokens is_idle;
    for (size_t n = 0; n < batch_.size(); ++n) {
      prompts.emplace_back(batch_[n].prompt.begin(), batch_[n].prompt.end() - (with_times ? 1 : 0));
      is_idle.push_back(chosen[n] ? 0 : 1);
    }
    const auto restrict = [&](at::Tensor& logits, const at::Tensor&, const at::Tensor& tokens) {
      settings_.suppress(logits, tokens.size(1));
      if (with_times) {
        keep_segments(settings_, logits, tokens);
      }
      if (tokens.size(1) == 0) {
        logits.masked_fill_(at::tensor(is_idle).to(device_, at::kBool).unsqueeze(1), -INFINITY);
      }
    };
    return attnops::nn::search(*decoder_, pad(prompts, device_).tokens,
                               options().beam_size(beam_size).logits_hook(restrict));
  }

  void decode(const Choice& chosen, bool with_times) {
    if (std::ranges::count(chosen, true) == 0) {
      return;
    }
    const attnops::nn::Hypotheses best = search(chosen, with_times, beam_size_);
    // A beam finds a likely text even in noise, so the greedy one is judged.
    Choice is_doubtful = chosen;
    for (size_t n = 0; n < batch_.size(); ++n) {
      is_doubtful[n] = chosen[n] && no_speech_[n].item<double>() >= kClearSpeech;
    }
    const attnops::nn::Hypotheses judged =
        beam_size_ > 1 && std::ranges::count(is_doubtful, true) > 0
            ? search(is_doubtful, with_times, 1)
            : best;
    for (size_t n = 0; n < batch_.size(); ++n) {
      if (!chosen[n]) {
        continue;
      }
      Heard& heard = batch_[n];
      heard.steps = best.lengths[n].item<int64_t>();
      TORCH_CHECK(heard.steps > 0,
                  "the model's generation settings must leave a token to choose, got none");
      const auto length = judged.lengths[n].item<double>();
      const double mean_log_prob =
          judged.scores[n].item<double>() * std::pow(length, options().length_penalty() - 1);
      const bool has_speech = is_speech(no_speech_[n].item<double>(), mean_log_prob,
                                        length < static_cast<double>(room()));
      heard.text = has_speech ? to_tokens(best.tokens[n][0].slice(0, 0, heard.steps)) : Tokens();
      heard.is_cut = has_speech && is_cut(heard.text, options());
      std::erase(heard.text, settings_.end_token);
    }
  }

  /// Of the windows that were decoded without times, those whose sound goes on after their text.
  /// The model says where a text ends when it reads that as one segment from the window's start.
  Choice stops_early(const Choice& is_plain) {
    Choice stops(batch_.size());
    const auto is_asked = [&](size_t n) { return is_plain[n] && !batch_[n].text.empty(); };
    std::vector<Tokens> segments(batch_.size(), {settings_.start_token});
    bool asks = false;
    for (size_t n = 0; settings_.timestamps > 0 && n < batch_.size(); ++n) {
      if (is_asked(n)) {
        segments[n] = batch_[n].prompt;
        segments[n].back() = settings_.first_timestamp();
        segments[n].insert(segments[n].end(), batch_[n].text.begin(), batch_[n].text.end());
        asks = true;
      }
    }
    if (!asks) {
      return stops;
    }
    const at::Tensor ends = logits_after(segments)
                                .narrow(1, settings_.first_timestamp(), settings_.timestamps)
                                .argmax(1);
    for (size_t n = 0; n < batch_.size(); ++n) {
      stops[n] = is_asked(n) &&
                 (batch_[n].is_cut || has_sound_after(batch_[n].window, ends[n].item<int64_t>()));
    }
    return stops;
  }

  Whisper& model_;
  const WhisperSettings& settings_;
  std::vector<Heard>& batch_;
  int64_t beam_size_;
  at::Device device_ = at::kCPU;
  std::unique_ptr<attnops::nn::Searchable> decoder_;
  at::Tensor no_speech_;  // a probability for each window
};

}  // namespace

std::vector<std::vector<Heard>> hear(Whisper& model, std::vector<Window> windows,
                                     int64_t beam_size) {
  std::vector<std::vector<Heard>> results(windows.size());
  std::vector<size_t> origins(windows.size());
  std::iota(origins.begin(), origins.end(), 0);
  std::vector<Heard> batch;
  batch.reserve(windows.size());
  for (Window& window : windows) {
    batch.push_back({std::move(window)});
  }
  while (!batch.empty()) {
    std::vector<Window> rests = Hearing(model, batch, beam_size).run();
    std::vector<Heard> next;
    std::vector<size_t> next_origins;
    for (size_t n = 0; n < batch.size(); ++n) {
      // A rest keeps its language, which is hard to tell from a few words.
      if (!rests[n].samples.empty()) {
        next.push_back({std::move(rests[n]), batch[n].prompt});
        next_origins.push_back(origins[n]);
      }
      results[origins[n]].push_back(std::move(batch[n]));
    }
    batch = std::move(next);
    origins = std::move(next_origins);
  }
  return results;
}

}  // namespace examples::transcribe

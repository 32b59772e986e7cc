#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attnops/models/pretrained.h"
#include "attnops/models/search_settings.h"
#include "attnops/nn/encoder_decoder.h"

namespace attnops::models {

/// What a Whisper's generation settings hold beside those of any model.
struct ATTNOPS_API WhisperSettings {
  int64_t start_token = 0;
  int64_t end_token = 0;
  int64_t no_timestamps_token = 0;
  /// A sound gets the likeliest of these. A model for English alone has none.
  Tokens language_tokens;
  std::optional<int64_t> task_token;
  Tokens suppressed;
  Tokens suppressed_at_first;
  /// How many tokens for times follow no_timestamps_token: one for each position and the end, or 0.
  int64_t timestamps = 0;
  int64_t latest_first_timestamp = 0;  // counted among those
  bool always_has_timestamps = false;
  /// The cross-attention heads that follow the speech, as layer and head.
  std::vector<std::pair<int64_t, int64_t>> alignment_heads;

  int64_t first_timestamp() const { return no_timestamps_token + 1; }
  bool is_timestamp(int64_t token) const {
    return token >= first_timestamp() && token < first_timestamp() + timestamps;
  }
  /// The decoder's first inputs, which ask for no times. `logits` (V) are those after the start.
  Tokens prompt_for(const at::Tensor& logits) const;
  /// For a logits hook: forbids the suppressed tokens after outputs of that length.
  void suppress(at::Tensor& logits, int64_t length) const;
};

/// A Whisper. A sound is a vector of floating-point samples, 16,000 a second, from -1 to 1.
class ATTNOPS_API SpeechToText : public Pretrained {
 public:
  /// A language, such as "en", takes the place of the checkpoint's own.
  explicit SpeechToText(const std::string& folder, const LoadOptions& options = {},
                        const std::string& language = "");

  /// The text of each sound, which are one batch.
  std::vector<std::string> generate(const std::vector<at::Tensor>& sounds,
                                    nn::GenerationOptions options);
  /// The same with search.options.
  std::vector<std::string> generate(const std::vector<at::Tensor>& sounds);

  /// The mean cross-entropy of the texts' tokens. The model must have been given one language.
  at::Tensor loss(const std::vector<at::Tensor>& sounds, const std::vector<std::string>& texts);

  /// The network's source: log-mel spectrograms, (sounds, frames, bins), padded with silence.
  at::Tensor features_of(const std::vector<at::Tensor>& sounds) const;
  /// The most samples in a sound.
  int64_t max_samples() const;
  /// Whether a token is one of Whisper's own markers, such as a time, which have no text.
  bool is_marker(int64_t token) const;

  nn::EncoderDecoder network{nullptr};
  SearchSettings search;
  WhisperSettings settings;

 private:
  SpeechToText(detail::Checkpoint&& file, const LoadOptions& options, const std::string& language);
  const torch::nn::Module& module() const override { return *network; }
  int64_t prompt_length() const;
};

}  // namespace attnops::models

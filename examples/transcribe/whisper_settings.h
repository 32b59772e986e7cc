#pragma once

#include <optional>

#include "attnops/nn/encoder_decoder.h"
#include "pretrained/checkpoint.h"

namespace examples::transcribe {

/// What a Whisper's generation settings hold beside those of any model.
struct WhisperSettings {
  int64_t start_token = 0, end_token = 0, no_timestamps_token = 0;
  /// A window gets the likeliest of these. A model for English alone has none.
  Tokens language_tokens;
  std::optional<int64_t> task_token;
  Tokens suppressed, suppressed_at_first;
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
};

/// `language` is the flag's value, which may be empty.
WhisperSettings read_whisper_settings(const Checkpoint& file, const std::string& language,
                                      const attnops::nn::EncoderDecoderOptions& options);

}  // namespace examples::transcribe

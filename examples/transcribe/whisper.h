#pragma once

#include <map>
#include <string>

#include "attnops/nn/encoder_decoder.h"
#include "attnops/nn/state_dict.h"
#include "common/vocabulary.h"

namespace examples::transcribe {

/// A Hugging Face folder's Whisper, in float32 and eval mode.
struct Whisper {
  Whisper(const std::string& folder, at::Device device);

  /// The most samples that it hears at once.
  int64_t window_samples() const;
  /// The network's source for those samples, (positions, E).
  at::Tensor features_of(const std::vector<float>& samples) const;

  attnops::nn::EncoderDecoder network{nullptr};
  int64_t start_token = 0, end_token = 0, no_timestamps_token = 0;
  /// These two are for a multilingual model. A language's name is such as "en".
  std::map<std::string, int64_t> language_tokens;
  int64_t transcribe_token = 0;
  Tokens suppressed, suppressed_at_first;
  /// The cross-attention heads that follow the speech, as layer and head.
  std::vector<std::pair<int64_t, int64_t>> alignment_heads;

 private:
  attnops::nn::StateDict convolutions_;
};

}  // namespace examples::transcribe

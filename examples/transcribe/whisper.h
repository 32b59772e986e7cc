#pragma once

#include <string>

#include "attnops/nn/encoder_decoder.h"
#include "pretrained/weights.h"
#include "transcribe/whisper_settings.h"

namespace examples::transcribe {

/// A Hugging Face folder's Whisper, loaded for inference.
struct Whisper {
  /// A language, such as "en", takes the place of the checkpoint's own.
  Whisper(const std::string& folder, const std::string& language, const Inference& inference);

  /// The most samples that it hears at once.
  int64_t window_samples() const;
  /// The network's source for those samples, (positions, E).
  at::Tensor features_of(const std::vector<float>& samples) const;

  attnops::nn::EncoderDecoder network{nullptr};
  WhisperSettings settings;
  GenerationSettings search;

 private:
  attnops::nn::StateDict convolutions_;
};

}  // namespace examples::transcribe

#pragma once

#include <string>

#include "attnops/nn/language_model.h"
#include "pretrained/generation_settings.h"
#include "pretrained/weights.h"

namespace examples {

struct PretrainedLanguageModel {
  /// In float32 and eval mode, with no dropout.
  attnops::nn::LanguageModel network;
  GenerationSettings search;
  /// The most tokens that it was trained to read.
  int64_t context;
};

/// From a Hugging Face folder of a Llama, a Mistral or a GPT-2. Unless it is for inference, the
/// network is on the CPU and not packed.
PretrainedLanguageModel load_language_model(
    const std::string& folder, const std::optional<Inference>& inference = std::nullopt);

}  // namespace examples

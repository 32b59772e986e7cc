#pragma once

#include <cstdint>
#include <string>

#include "attnops/nn/encoder_decoder.h"
#include "pretrained/generation_settings.h"
#include "pretrained/weights.h"

namespace examples::translate {

struct T5 {
  attnops::nn::EncoderDecoder network;
  int64_t start_token;
  GenerationSettings search;
};

/// From the config.json and safetensors weights of a Hugging Face folder.
T5 load_t5(const std::string& folder, const Inference& inference);

}  // namespace examples::translate

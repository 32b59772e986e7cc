#pragma once

#include "attnops/models/speech_to_text.h"
#include "models/checkpoints/checkpoint.h"

namespace attnops::models::detail {

/// `language` is the caller's, which may be empty.
WhisperSettings read_whisper_settings(const Checkpoint& file, const Tokenizer& tokenizer,
                                      const std::string& language,
                                      const nn::EncoderDecoderOptions& options);

}  // namespace attnops::models::detail

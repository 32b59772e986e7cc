#pragma once

#include "attnops/models/speech_to_text.h"
#include "common/vocabulary.h"

// With timestamps, Whisper writes segments: each is a time, some text, and a time again. A time
// counts the frames of 20 ms from the window's start.
namespace examples::transcribe {

using attnops::models::WhisperSettings;

/// Forbids the tokens that would break that form, as transformers does. `tokens` (N, T) is what
/// each row of `logits` has so far.
void keep_segments(const WhisperSettings& settings, at::Tensor& logits, const at::Tensor& tokens);

struct Segments {
  /// The text of the segments that were closed, and the time at which the last one was.
  Tokens closed;
  int64_t end = 0;
  /// What follows them.
  Tokens open;
};

/// `output` is without its end token.
Segments read_segments(const WhisperSettings& settings, const Tokens& output);

}  // namespace examples::transcribe

#pragma once

#include "attnops/models/speech_to_text.h"
#include "common/vocabulary.h"
#include "transcribe/windows.h"

namespace examples::transcribe {

using Whisper = attnops::models::SpeechToText;

/// A stretch of sound, and what is said in it.
struct Heard {
  Window window;
  /// The decoder's first inputs: the start, any language and task, and that it is to give no times.
  Tokens prompt{};
  /// Without times or the end token. None if the model hears no speech.
  Tokens text{};
  bool is_cut = false;  // at the model's limit
  int64_t steps = 0;
};

/// For each window, its stretches in order. Whisper may end its text while speech goes on. Such a
/// window is decoded with timestamps, and what lies after its text is heard again as a new one.
std::vector<std::vector<Heard>> hear(Whisper& model, std::vector<Window> windows,
                                     int64_t beam_size);

}  // namespace examples::transcribe

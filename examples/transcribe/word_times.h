#pragma once

#include "common/heat_map.h"
#include "transcribe/captions.h"
#include "transcribe/hearing.h"

namespace examples::transcribe {

/// A token's part of the text. Whisper's own markers, such as times, have none.
std::string text_of(int64_t token, const Whisper& model);

struct TimedWords {
  /// Its source is times, and its output the words.
  Alignment picture;
  std::vector<TimedWord> words;
};

/// Runs the decoder over the text once more, and follows its cross-attention through the window.
TimedWords time_words(Whisper& model, const Heard& heard);

}  // namespace examples::transcribe

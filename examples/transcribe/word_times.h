#pragma once

#include "common/heat_map.h"
#include "pretrained/byte_pairs.h"
#include "transcribe/hearing.h"

namespace examples::transcribe {

/// A token's part of the text. Whisper's own markers, such as times, have none.
std::string_view text_of(int64_t token, const Whisper& model, const BytePairs& tokenizer);

struct TimedWords {
  /// Its source is times, and its output the words.
  Alignment picture;
  /// For each word, in seconds from the start of the recording.
  std::vector<std::pair<double, double>> spans;
};

/// Runs the decoder over the text once more, and follows its cross-attention through the window.
TimedWords time_words(Whisper& model, const BytePairs& tokenizer, const Heard& heard);

}  // namespace examples::transcribe

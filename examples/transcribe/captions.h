#pragma once

#include <string>
#include <vector>

namespace examples::transcribe {

struct TimedWord {
  /// On one line, with no space at either end.
  std::string text;
  /// In seconds from the start of the recording.
  double start = 0, end = 0;
  bool follows_space = true;
};

constexpr std::string_view kWebVttHeader = "WEBVTT\n\nNOTE Written by attnops's transcribe\n\n";

/// A file of captions for the words of one recording. No player takes their text for markup.
std::string as_srt(const std::vector<TimedWord>& words);
std::string as_web_vtt(const std::vector<TimedWord>& words);

}  // namespace examples::transcribe

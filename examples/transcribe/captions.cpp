#include "transcribe/captions.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>

namespace examples::transcribe {
namespace {

constexpr int64_t kLineCharacters = 42;
constexpr double kLongestCaption = 7;
constexpr double kLongestPause = 1;

struct Caption {
  int64_t start, end;  // in milliseconds
  std::vector<std::string> lines;
};

int64_t characters_in(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

bool ends_sentence(std::string_view word) {
  return std::ranges::any_of(std::array{".", "?", "!", "。", "？", "！"},
                             [&](const char* mark) { return word.ends_with(mark); });
}

/// Of at most two lines each. They are in order, and each has a length.
std::vector<Caption> captions_of(const std::vector<TimedWord>& words) {
  std::vector<Caption> captions;
  for (size_t next = 0; next < words.size();) {
    const TimedWord& first = words[next++];
    std::vector<std::string> lines{first.text};
    for (; next < words.size(); ++next) {
      const TimedWord& word = words[next];
      const std::string longer = lines.back() + (word.follows_space ? " " : "") + word.text;
      const bool fits = characters_in(longer) <= kLineCharacters;
      // A caption that lasts a second is long enough to stand alone, and "Mr." is not.
      const TimedWord& last = words[next - 1];
      if ((!fits && lines.size() == 2) || word.start - last.end > kLongestPause ||
          word.end - first.start > kLongestCaption ||
          (ends_sentence(last.text) && last.end - first.start >= 1)) {
        break;
      }
      (fits ? lines.back() : lines.emplace_back()) = fits ? longer : word.text;
    }
    const int64_t start = std::max<int64_t>(std::llround(1000 * first.start),
                                            captions.empty() ? 0 : captions.back().end);
    captions.push_back(
        {start, std::max<int64_t>(std::llround(1000 * words[next - 1].end), start + 20), lines});
  }
  return captions;
}

std::string cue_of(const Caption& caption, char decimal_mark,
                   const std::map<char, std::string_view>& spellings) {
  const auto time = [&](int64_t at) {
    return fmt::format("{:02}:{:02}:{:02}{}{:03}", at / 3'600'000, at / 60'000 % 60, at / 1000 % 60,
                       decimal_mark, at % 1000);
  };
  std::string cue = fmt::format("{} --> {}\n", time(caption.start), time(caption.end));
  for (const std::string& line : caption.lines) {
    for (const char& byte : line) {
      const auto spelling = spellings.find(byte);
      cue += spelling != spellings.end() ? spelling->second : std::string_view(&byte, 1);
    }
    cue += '\n';
  }
  return cue + '\n';
}

}  // namespace

std::string as_srt(const std::vector<TimedWord>& words) {
  // SRT has no escapes. A word joiner, which cannot be seen, breaks up whatever players would take
  // for a tag, an entity, a command or a line of times.
  const std::map<char, std::string_view> spellings{
      {'<', "<\u2060"}, {'>', "\u2060>"}, {'&', "&\u2060"}, {'{', "{\u2060"}, {'\\', "\\\u2060"}};
  std::string file;
  int64_t number = 0;
  for (const Caption& caption : captions_of(words)) {
    file += fmt::format("{}\n{}", ++number, cue_of(caption, ',', spellings));
  }
  return file;
}

std::string as_web_vtt(const std::vector<TimedWord>& words) {
  const std::map<char, std::string_view> spellings{{'<', "&lt;"}, {'>', "&gt;"}, {'&', "&amp;"}};
  std::string file(kWebVttHeader);
  for (const Caption& caption : captions_of(words)) {
    file += cue_of(caption, '.', spellings);
  }
  return file;
}

}  // namespace examples::transcribe

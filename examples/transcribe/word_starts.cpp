#include "transcribe/word_starts.h"

#include "common/text.h"
#include "pretrained/pattern.h"

namespace examples::transcribe {

bool starts_word(std::string_view rest) {
  // These scripts have no spaces, so each token that starts with a letter is timed alone.
  static const Pattern kStart(R"( |(?=\p{L})[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao})"
                              R"(\p{Myanmar}\p{Khmer}\p{Tibetan}])");
  std::string first(rest.substr(0, 4));
  return kStart.matches_start_of(take_whole_characters(first, /*has_ended=*/true));
}

}  // namespace examples::transcribe

#include "transcribe/word_starts.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

namespace examples::transcribe {

bool starts_word(std::string_view rest) {
  // The blocks of scripts that have no spaces, where each token that starts with a letter is timed
  // alone: Thai, Lao, Tibetan and Myanmar; Khmer; Hiragana and Katakana; and Han.
  constexpr auto kUnspaced = std::to_array<std::pair<int32_t, int32_t>>({{0x0E00, 0x109F},
                                                                         {0x1780, 0x17FF},
                                                                         {0x3041, 0x30FA},
                                                                         {0x31F0, 0x31FF},
                                                                         {0x3400, 0x9FFF},
                                                                         {0xF900, 0xFAFF},
                                                                         {0xFF66, 0xFF9D},
                                                                         {0x20000, 0x3FFFF}});
  int32_t first = -1;
  utf8proc_iterate(reinterpret_cast<const uint8_t*>(rest.data()), std::ssize(rest), &first);
  const auto holds_first = [&](const auto& block) {
    return first >= block.first && first <= block.second;
  };
  return first == ' ' || (std::ranges::any_of(kUnspaced, holds_first) &&
                          utf8proc_category(first) == UTF8PROC_CATEGORY_LO);
}

}  // namespace examples::transcribe

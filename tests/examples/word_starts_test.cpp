#include "transcribe/word_starts.h"

#include <gtest/gtest.h>

namespace examples::transcribe {
namespace {

TEST(WordStarts, AreSpacesAndTheLettersOfScriptsThatHaveNone) {
  for (const char* text : {" and", "日本", "ひ", "カ", "ไทย", "ລາວ", "မြန်မာ", "ខ្មែរ", "བོད", "𠮷"}) {
    EXPECT_TRUE(starts_word(text)) << text;
  }
  // The last four are a Lao tone mark, a Burmese vowel sign, and two parts of characters.
  for (const char* text :
       {"", "ing", "é", "한", "हि", "。", "\u0EC8", "\u102C", "\xBA\xA5", "\xE0\xBA"}) {
    EXPECT_FALSE(starts_word(text)) << text;
  }
}

}  // namespace
}  // namespace examples::transcribe

#include "pronounce/dictionary.h"

#include <gtest/gtest.h>

#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>

namespace pronounce {
namespace {

using Words = std::vector<std::pair<std::string, std::vector<Pronunciation>>>;

Words read_words(const std::string& text) {
  std::istringstream stream(text);
  Words words;
  for (const Entry& entry : read_dictionary(stream, "words.dict")) {
    words.emplace_back(entry.word, entry.pronunciations);
  }
  return words;
}

std::string error_from(const std::string& text) {
  try {
    read_words(text);
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "no error";
}

TEST(Dictionary, GroupsAWordsPronunciationsWhereverTheyAre) {
  EXPECT_EQ(read_words("read R EH1 D\nred R EH1 D\nread(2) R IY1 D\n"),
            (Words{{"read", {{"R", "EH", "D"}, {"R", "IY", "D"}}}, {"red", {{"R", "EH", "D"}}}}));
}

TEST(Dictionary, MergesPronunciationsThatDifferOnlyInStress) {
  EXPECT_EQ(read_words("in IH0 N\nin(2) IH1 N\n"), (Words{{"in", {{"IH", "N"}}}}));
}

TEST(Dictionary, KeepsPunctuationInWords) {
  EXPECT_EQ(read_words("'em AH0 M\na. EY1\n:-) S\n"),
            (Words{{"'em", {{"AH", "M"}}}, {"a.", {{"EY"}}}, {":-)", {{"S"}}}}));
}

TEST(Dictionary, ReadsEveryCommonFormOfTheSameText) {
  const Words expected{{"at", {{"AE", "T"}}}, {"be", {{"B", "IY"}}}};
  for (const char* text : {
           "at AE1 T\nbe B IY1",
           "at AE1 T\r\nbe B IY1\r\n",
           "\357\273\277at AE1 T\nbe B IY1\n",
           "\nat AE1 T\n \t\n\r\nbe B IY1\n\n",
           "at\tAE1 T \n  be  B\tIY1\n",
           "# words\nat AE1 T # a preposition\nbe B IY1\n",
           ";;; the format of release 0.7b\nAT  AE1 T\nBE  B IY1\n",
       }) {
    EXPECT_EQ(read_words(text), expected) << text;
  }
}

TEST(Dictionary, NamesTheLineOfAWordWithoutPhonemes) {
  EXPECT_EQ(error_from("at AE1 T\n\nbe # to do\n"),
            "words.dict:3: expected a word and its phonemes, split by spaces or tabs, got only "
            "\"be\"");
}

TEST(Dictionary, NamesAFieldThatIsNotAPhoneme) {
  for (const std::string field : {"ae1", "AE3", "1", "AE1,T"}) {
    EXPECT_EQ(error_from("at " + field + "\n"),
              "words.dict:1: a phoneme is capital letters and an optional stress of 0, 1 or 2, "
              "got \"" +
                  field + "\"");
  }
}

TEST(Dictionary, RefusesUtf16AndBareCarriageReturns) {
  const std::string advice = "; save the file as UTF-8 with LF or CRLF line ends";
  EXPECT_EQ(error_from(std::string("\377\376a\0 \0B\0", 8)),
            "words.dict:1: found the control character 0x00" + advice);
  EXPECT_EQ(error_from("AT AE1 T\rBE B IY1\r"),
            "words.dict:1: found the control character 0x0d" + advice);
}

}  // namespace
}  // namespace pronounce

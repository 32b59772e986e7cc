#include "seq2seq/corpus.h"

#include <gtest/gtest.h>

#include <string>

#include "fault_of.h"

namespace examples::seq2seq {
namespace {

Entry spelling(std::string_view word, std::initializer_list<const char*> pronunciations) {
  Entry entry{split_characters(word), {}};
  for (const char* phonemes : pronunciations) {
    entry.targets.push_back(split_words(phonemes));
  }
  return entry;
}

Corpus dictionary(const std::string& text) {
  return read_dictionary(text, "words.dict");
}

std::string dictionary_fault(const std::string& text) {
  return fault_of([&] { dictionary(text); });
}

std::string pairs_fault(const std::string& text) {
  return fault_of([&] { read_pairs(text, "pairs.tsv"); });
}

TEST(Dictionary, GroupsAWordsPronunciationsWhereverTheyAre) {
  EXPECT_EQ(dictionary("read R EH1 D\nred R EH1 D\nread(2) R IY1 D\n"),
            (Corpus{spelling("read", {"R EH D", "R IY D"}), spelling("red", {"R EH D"})}));
}

TEST(Dictionary, MergesPronunciationsThatDifferOnlyInStress) {
  EXPECT_EQ(dictionary("in IH0 N\nin(2) IH1 N\n"), Corpus{spelling("in", {"IH N"})});
}

TEST(Dictionary, KeepsPunctuationAndWholeCharacters) {
  EXPECT_EQ(dictionary(":-) S\né. EY1\n"),
            (Corpus{{{":", "-", ")"}, {{"S"}}}, {{"é", "."}, {{"EY"}}}}));
}

TEST(Dictionary, ReadsEveryCommonFormOfTheSameText) {
  const Corpus expected{spelling("at", {"AE T"}), spelling("be", {"B IY"})};
  for (const char* text : {
           "at AE1 T\nbe B IY1",
           "at AE1 T\r\nbe B IY1\r\n",
           "\357\273\277at AE1 T\nbe B IY1\n",
           "\nat AE1 T\n \t\n\r\nbe B IY1\n\n",
           "at\tAE1 T \n  be  B\tIY1\n",
           "# words\nat AE1 T # a preposition\nbe B IY1\n",
           ";;; the format of release 0.7b\nAT  AE1 T\nBE  B IY1\n",
       }) {
    EXPECT_EQ(dictionary(text), expected) << text;
  }
}

TEST(Dictionary, NamesTheLineOfAWordWithoutPhonemes) {
  EXPECT_EQ(dictionary_fault("at AE1 T\n\nbe # to do\n"),
            "words.dict:3: expected a word and its phonemes, split by spaces or tabs, got only "
            "\"be\"");
}

TEST(Dictionary, NamesAFieldThatIsNotAPhoneme) {
  for (const std::string field : {"ae1", "AE3", "1", "AE1,T"}) {
    EXPECT_EQ(dictionary_fault("at " + field + "\n"),
              "words.dict:1: a phoneme is capital letters and an optional stress of 0, 1 or 2, "
              "got \"" +
                  field + "\"");
  }
}

TEST(Pairs, ReadsEveryCommonFormOfTheSameText) {
  const Corpus expected{{{"a", "cat"}, {{"猫"}, {"ねこ"}}}, {{"go"}, {{"行", "け"}}}};
  for (const char* text : {
           "a cat\t猫\ngo\t行 け\na cat\tねこ",
           "\357\273\277a cat\t猫\r\na cat\tねこ\r\n\r\ngo\t行 け\r\n",
           "\n a  cat \t 猫\t\t\n\t\na cat\tねこ \ngo\t行  け\n\n",
       }) {
    EXPECT_EQ(read_pairs(text, "pairs.tsv"), expected) << text;
  }
}

TEST(Pairs, KeepsRepeats) {
  EXPECT_EQ(read_pairs("a\tb\na\tc\na\tb\n", "pairs.tsv"),
            (Corpus{{{"a"}, {{"b"}, {"c"}, {"b"}}}}));
}

TEST(Pairs, NamesAMalformedLine) {
  const std::string rule = "expected a source, a tab and a target, got ";
  EXPECT_EQ(pairs_fault("a\tb\n\na,b\n"), "pairs.tsv:3: " + rule + "1 field(s) in \"a,b\"");
  EXPECT_EQ(pairs_fault("a\tb\tc\n"), "pairs.tsv:1: " + rule + "3 field(s) in \"a\tb\tc\"");
  EXPECT_EQ(pairs_fault(" \tb\n"), "pairs.tsv:1: expected a source before the tab, got nothing");
}

TEST(Pairs, RefusesOtherEncodingsAndBareCarriageReturns) {
  const std::string advice = "; save the file as UTF-8 text with LF or CRLF line ends";
  EXPECT_EQ(pairs_fault(std::string("\377\376a\0\t\0b\0", 8)),
            "pairs.tsv:1: found the byte 0xff" + advice);
  EXPECT_EQ(pairs_fault("a\tb\ncaf\351 au lait\tb\n"), "pairs.tsv:2: found the byte 0xe9" + advice);
  EXPECT_EQ(pairs_fault("a\tb\rc\td\r"), "pairs.tsv:1: found the byte 0x0d" + advice);
}

TEST(Pairs, RefusesASequencePastTheLimit) {
  std::string longest;
  for (size_t count = 0; count < kMaxTokens; ++count) {
    longest += " x";
  }
  EXPECT_EQ(pairs_fault("a\t" + longest), "no error");
  EXPECT_EQ(pairs_fault("a\tx" + longest),
            "pairs.tsv:1: a sequence may have at most 4096 tokens, got more");
}

TEST(HoldOut, TakesEveryTwentiethSourceWithAllItsTargets) {
  std::string text;
  for (int line = 1; line <= 45; ++line) {
    text += std::to_string(line) + "\tx\n";
  }
  Corpus corpus = read_pairs(text + "20\ty\n", "pairs.tsv");
  EXPECT_EQ(hold_out(corpus), (Corpus{{{"20"}, {{"x"}, {"y"}}}, {{"40"}, {{"x"}}}}));
  EXPECT_EQ(corpus.size(), 43);
}

}  // namespace
}  // namespace examples::seq2seq

#include <gtest/gtest.h>

#include <string>

#include "fault_of.h"
#include "tagger/baseline.h"
#include "tagger/conllu.h"

namespace examples::tagger {
namespace {

std::string row(const std::string& id, const std::string& word, const std::string& tag) {
  return id + "\t" + word + "\t_\t" + tag + "\t_\t_\t_\t_\t_\t_\n";
}

std::string conllu_fault(const std::string& text) {
  return fault_of([&] { read_conllu(text, "a.conllu"); });
}

TEST(Conllu, ReadsWordsButNotCommentsRangesOrEmptyNodes) {
  const std::string first = "# text = don't\n" + row("1-2", "don't", "_") + row("1", "do", "AUX") +
                            row("2", "n't", "PART") + row("2.1", "go", "VERB");
  const std::vector<Sentence> expected{{{"do", "n't"}, {"AUX", "PART"}}, {{"#"}, {"SYM"}}};
  for (const char* gap : {"\n", "", "\r\n \n"}) {
    EXPECT_EQ(read_conllu(first + gap + row("1", "#", "SYM"), "a.conllu"), expected);
  }
}

TEST(Conllu, NamesAMalformedLine) {
  EXPECT_EQ(conllu_fault("\n1 I _ PRON\n"), "a.conllu:2: expected 10 columns split by tabs, got 1");
  EXPECT_EQ(conllu_fault(row("1", "a", "X") + row("3", "b", "X")),
            "a.conllu:2: expected the id 2, got \"3\"");
  EXPECT_EQ(conllu_fault(row("1", "a", "_")),
            R"(a.conllu:1: expected a word in column 2 and a tag in column 4, got "a" and "_")");
  EXPECT_EQ(conllu_fault("# nothing\n"), "a.conllu must have at least one sentence, got none");
}

TEST(Baseline, GivesEachWordItsMostFrequentTag) {
  const std::vector<Sentence> training{
      {{"saw", "saw", "saw", "run", "run"}, {"N", "V", "V", "N", "V"}}};
  const std::vector<Sentence> test{{{"saw", "run", "new", "saw"}, {"V", "N", "V", "N"}}};
  const std::vector<Words> predicted = most_frequent_tags(training, test);
  EXPECT_EQ(predicted, (std::vector<Words>{{"V", "N", "V", "V"}}));
  EXPECT_EQ(accuracy(predicted, test), 0.75);
}

}  // namespace
}  // namespace examples::tagger

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "seq2seq/bleu.h"
#include "seq2seq/error_rates.h"

namespace examples::seq2seq {
namespace {

using References = std::vector<Words>;

Words spelled(std::string_view letters) {
  return split_characters(letters);
}

TEST(EditDistance, CountsInsertionsDeletionsAndSubstitutions) {
  EXPECT_EQ(edit_distance(spelled("same"), spelled("same")), 0);
  EXPECT_EQ(edit_distance(spelled(""), spelled("abc")), 3);
  EXPECT_EQ(edit_distance(spelled("abc"), spelled("")), 3);
  EXPECT_EQ(edit_distance(spelled("kitten"), spelled("sitting")), 3);
  EXPECT_EQ(edit_distance(spelled("flaw"), spelled("lawn")), 2);
  EXPECT_EQ(edit_distance(spelled("ab"), spelled("ba")), 2);
}

TEST(ErrorRates, AnyReferenceMakesAWordRight) {
  ErrorRates rates;
  rates.add(spelled("rid"), References{spelled("red"), spelled("rid")});
  EXPECT_EQ(rates.sequence_error(), 0);
  EXPECT_EQ(rates.token_error(), 0);
}

TEST(ErrorRates, EditsAreSummedOverTheClosestReferences) {
  ErrorRates rates;
  rates.add(spelled("ab"), References{spelled("ab")});
  rates.add(spelled("abc"), References{spelled("x"), spelled("abcde"), spelled("uvwxyz")});
  rates.add(spelled(""), References{spelled("z")});
  EXPECT_DOUBLE_EQ(rates.sequence_error(), 2.0 / 3);
  EXPECT_DOUBLE_EQ(rates.token_error(), (0.0 + 2 + 1) / (2 + 5 + 1));
}

TEST(ErrorRates, AreZeroWithNoWords) {
  EXPECT_EQ(ErrorRates().sequence_error(), 0);
  EXPECT_EQ(ErrorRates().token_error(), 0);
}

TEST(Bleu, IsTheGeometricMeanOfClippedPrecisions) {
  Bleu bleu;
  bleu.add(spelled("abcdaa"), References{spelled("abcdxy"), spelled("aazzzzzzz")});
  EXPECT_NEAR(bleu.score(), 100 * std::pow(5.0 / 6 * 4 / 5 * 2 / 4 * 1 / 3, 0.25), 1e-9);
}

TEST(Bleu, PenalisesBrevityOverTheWholeCorpus) {
  Bleu bleu;
  bleu.add(spelled("abcd"), References{spelled("abcd")});
  EXPECT_DOUBLE_EQ(bleu.score(), 100);
  bleu.add(spelled("ab"), References{spelled("abcde"), spelled("abcdefgh")});
  EXPECT_NEAR(bleu.score(), 100 * std::exp(1 - 9.0 / 6), 1e-9);
}

TEST(Bleu, IsZeroWithNoMatchOfFourTokens) {
  Bleu bleu;
  EXPECT_EQ(bleu.score(), 0);
  bleu.add(spelled("abcx"), References{spelled("abcd")});
  EXPECT_EQ(bleu.score(), 0);
}

}  // namespace
}  // namespace examples::seq2seq

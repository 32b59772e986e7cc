#include "pronounce/error_rates.h"

#include <gtest/gtest.h>

#include <string_view>
#include <vector>

namespace pronounce {
namespace {

using References = std::vector<Pronunciation>;

/// One phoneme for each letter.
Pronunciation spelled(std::string_view letters) {
  Pronunciation phonemes;
  for (const char letter : letters) {
    phonemes.emplace_back(1, letter);
  }
  return phonemes;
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
  EXPECT_EQ(rates.word_error(), 0);
  EXPECT_EQ(rates.phoneme_error(), 0);
}

TEST(ErrorRates, EditsAreSummedOverTheClosestReferences) {
  ErrorRates rates;
  rates.add(spelled("ab"), References{spelled("ab")});
  rates.add(spelled("abc"), References{spelled("x"), spelled("abcde"), spelled("uvwxyz")});
  rates.add(spelled(""), References{spelled("z")});
  EXPECT_DOUBLE_EQ(rates.word_error(), 2.0 / 3);
  EXPECT_DOUBLE_EQ(rates.phoneme_error(), (0.0 + 2 + 1) / (2 + 5 + 1));
}

TEST(ErrorRates, AreZeroWithNoWords) {
  EXPECT_EQ(ErrorRates().word_error(), 0);
  EXPECT_EQ(ErrorRates().phoneme_error(), 0);
}

}  // namespace
}  // namespace pronounce

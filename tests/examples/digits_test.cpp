#include "classifier/digits.h"

#include <gtest/gtest.h>

#include <string>

#include "fault_of.h"

namespace examples::classifier {
namespace {

/// A blank image but for its last pixel.
std::string image(const std::string& separator, const std::string& pixel,
                  const std::string& label) {
  std::string line;
  for (int index = 1; index < kSide * kSide; ++index) {
    line += "0" + separator;
  }
  return line + pixel + separator + label;
}

std::string digits_fault(const std::string& text) {
  return fault_of([&] { read_digits(text, "digits.csv"); });
}

TEST(Digits, ReadsAnyCommonSeparator) {
  Digit expected{{}, 7};
  expected.pixels.back() = 16;
  for (const char* separator : {",", ", ", ";", "\t", " "}) {
    EXPECT_EQ(read_digits("\n" + image(separator, "16.0", "7") + "\r\n", "digits.csv"),
              std::vector{expected});
  }
}

TEST(Digits, ReadsQuotedCells) {
  EXPECT_EQ(read_digits('"' + image("\",\"", "16", "7") + '"', "digits.csv"),
            read_digits(image(",", "16", "7"), "digits.csv"));
}

TEST(Digits, NamesAMalformedLine) {
  EXPECT_EQ(digits_fault("1,2,3"), "digits.csv:1: expected 64 pixels and a label, got 3 field(s)");
  for (const std::string pixel : {"17", "-1", "0.5", "nan", "1x"}) {
    EXPECT_EQ(digits_fault(image(",", pixel, "7")),
              "digits.csv:1: a pixel must be a whole number from 0 to 16, got \"" + pixel + "\"");
  }
  EXPECT_EQ(digits_fault(image(",", "1", "10")),
            "digits.csv:1: the label must be a whole number from 0 to 9, got \"10\"");
}

}  // namespace
}  // namespace examples::classifier

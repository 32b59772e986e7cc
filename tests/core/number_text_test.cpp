#include "core/number_text.h"

#include <gtest/gtest.h>

#include <limits>
#include <utility>

namespace attnops::core {
namespace {

TEST(NumberText, ReadsEveryKindOfDouble) {
  using Limits = std::numeric_limits<double>;
  double number = 0;
  for (const auto& [text, expected] : {std::pair{"0.1", 0.1},
                                       {"-2e+03", -2000},
                                       {"5e-324", Limits::denorm_min()},
                                       {"1.7976931348623157e+308", Limits::max()},
                                       {"-inf", -Limits::infinity()}}) {
    EXPECT_TRUE(read_number(text, number)) << text;
    EXPECT_EQ(number, expected);
  }
  EXPECT_TRUE(read_number("nan", number) && std::isnan(number));
}

TEST(NumberText, RefusesWhatNoReleaseWrites) {
  for (const char* text :
       {"", "+1", " 1", "\n1", "1 ", "0x10", "0x1p3", "1,5", "1e999", "1e-999"}) {
    double real = 0;
    int64_t integer = 0;
    EXPECT_FALSE(read_number(text, real)) << text;
    EXPECT_FALSE(read_number(text, integer)) << text;
  }
}

}  // namespace
}  // namespace attnops::core

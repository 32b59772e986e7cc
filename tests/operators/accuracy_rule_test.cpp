// The comparison that the other tests rely on accepts and rejects just what it should.
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include <limits>
#include <string>

#include "support/accuracy.h"

namespace attnops::test {
namespace {

bool accepts(const std::string& name, double actual, double exact, double plain,
             at::ScalarType dtype = at::kFloat) {
  const auto results = [&](double value) { return Results{{name, at::tensor({0.0, value})}}; };
  return static_cast<bool>(
      obeys_accuracy_rule(results(actual), results(exact), results(plain), dtype));
}

TEST(AccuracyRule, AllowsTwiceThePlainErrorAndThriceForGradients) {
  EXPECT_TRUE(accepts("output", 0.019, 0, 0.01));
  EXPECT_FALSE(accepts("output", 0.021, 0, 0.01));
  EXPECT_FALSE(accepts("lse", 0.021, 0, 0.01));
  EXPECT_TRUE(accepts("grad key", 0.029, 0, 0.01));
  EXPECT_FALSE(accepts("grad key", 0.031, 0, 0.01));
}

TEST(AccuracyRule, HasAFloorThatGrowsWithTheLargestValue) {
  for (const auto& [dtype, floor] : {std::pair{at::kDouble, 0x1p-46},
                                     {at::kFloat, 0x1p-17},
                                     {at::kHalf, 0x1p-8},
                                     {at::kBFloat16, 0x1p-5}}) {
    EXPECT_TRUE(accepts("output", 0.9 * floor, 0, 0, dtype));
    EXPECT_FALSE(accepts("output", 1.1 * floor, 0, 0, dtype));
    EXPECT_TRUE(accepts("output", 8 + 7 * floor, 8, 8, dtype));
    EXPECT_FALSE(accepts("output", 8 + 9 * floor, 8, 8, dtype));
  }
}

TEST(AccuracyRule, WantsNanAndInfinityOnlyWhereTheyBelong) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  EXPECT_TRUE(accepts("lse", -kInfinity, -kInfinity, -kInfinity));
  EXPECT_FALSE(accepts("lse", -1e30, -kInfinity, -kInfinity));
  EXPECT_FALSE(accepts("output", kNan, 0, 0));
  EXPECT_FALSE(accepts("output", 0, kNan, kNan));
  EXPECT_FALSE(accepts("output", 1, 0, kNan));
}

TEST(AccuracyRule, WantsEveryResultInItsShapeAndDtype) {
  const at::Tensor pair = at::tensor({1.0, 1.0});
  const Results expected{{"output", pair}};
  EXPECT_FALSE(obeys_accuracy_rule({}, expected, expected, at::kFloat));
  EXPECT_FALSE(obeys_accuracy_rule({{"output", pair[0]}}, expected, expected, at::kFloat));
  EXPECT_FALSE(
      obeys_accuracy_rule({{"output", pair.to(at::kFloat)}}, expected, expected, at::kFloat));
}

}  // namespace
}  // namespace attnops::test

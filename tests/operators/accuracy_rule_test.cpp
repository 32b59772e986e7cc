// The comparison that the other tests rely on accepts and rejects just what it should.
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include <limits>
#include <string>

#include "support/accuracy.h"
#include "support/case_table.h"

namespace attnops::test {
namespace {

bool accepts(const std::string& name, double actual, double exact, double plain,
             at::ScalarType dtype = at::kFloat, double terms = 0) {
  const auto results = [&](double value) { return Results{{name, at::tensor({0.0, value})}}; };
  return static_cast<bool>(
      obeys_accuracy_rule(results(actual), results(exact), results(plain), dtype, {{name, terms}}));
}

TEST(AccuracyRule, AllowsTwiceThePlainErrorAndThriceForGradients) {
  EXPECT_TRUE(accepts("output", 0.019, 0, 0.01));
  EXPECT_FALSE(accepts("output", 0.021, 0, 0.01));
  EXPECT_FALSE(accepts("lse", 0.021, 0, 0.01));
  EXPECT_TRUE(accepts("grad key", 0.029, 0, 0.01));
  EXPECT_FALSE(accepts("grad key", 0.031, 0, 0.01));
}

TEST(AccuracyRule, HasAFloorInProportionToTheLargestValue) {
  for (const auto& [dtype, floor] : {std::pair{at::kDouble, 0x1p-46},
                                     {at::kFloat, 0x1p-17},
                                     {at::kHalf, 0x1p-8},
                                     {at::kBFloat16, 0x1p-5}}) {
    for (const double exact : {0x1p-10, 1.0, 8.0}) {
      EXPECT_TRUE(accepts("output", exact * (1 + 0.9 * floor), exact, exact, dtype));
      EXPECT_FALSE(accepts("output", exact * (1 + 1.1 * floor), exact, exact, dtype));
    }
    EXPECT_FALSE(accepts("output", 1e-30, 0, 0, dtype));
  }
}

TEST(AccuracyRule, FollowsTheTermsOnlyOfAResultThatCancels) {
  constexpr double kFloor = 0x1p-17;
  EXPECT_TRUE(accepts("grad key", 0.9 * 32 * kFloor, 0, 0, at::kFloat, 32));
  EXPECT_FALSE(accepts("grad key", 1.1 * 32 * kFloor, 0, 0, at::kFloat, 32));
  EXPECT_TRUE(accepts("grad key", 1 + 2 * kFloor, 1, 1, at::kFloat, 17));
  EXPECT_FALSE(accepts("grad key", 1 + 2 * kFloor, 1, 1, at::kFloat, 15));
}

TEST(AccuracyRule, WantsNanAndInfinityOnlyWhereTheyBelong) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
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

using PlantedError = testing::TestWithParam<Case>;

// A long row's values are small, so a floor that did not shrink with them would pass anything.
TEST_P(PlantedError, OfATenthIsCaughtInEachResult) {
  const Call call = make_call(GetParam());
  const Expected expected(call);
  const Results results = evaluate(call);
  ASSERT_TRUE(expected.is_met_by(results));
  for (const auto& [name, result] : results) {
    for (const double factor : {0.9, 1.1}) {
      Results planted = results;
      planted[name] = result.mul(factor);
      EXPECT_FALSE(expected.is_met_by(planted)) << name << " times " << factor;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Large, PlantedError, testing::ValuesIn(in_all_dtypes(large_cases())),
                         CaseName());

}  // namespace
}  // namespace attnops::test

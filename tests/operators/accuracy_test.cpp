// Outputs and derivatives against the float64 reference, over the case table and random cases.
#include "support/accuracy.h"

#include <gtest/gtest.h>

#include <vector>

#include "operators/back_end.h"
#include "operators/flags.h"
#include "support/case_table.h"
#include "support/random_case.h"

namespace attnops::test {
namespace {

std::vector<Case> random_cases() {
  std::vector<Case> cases;
  cases.reserve(seed_range.count);
  for (uint64_t i = 0; i < seed_range.count; ++i) {
    cases.push_back(random_case(seed_range.first + i));
  }
  return cases;
}

/// Second derivatives hold whole matrices, so the cases with the most scores are left out.
std::vector<Case> second_derivative_cases() {
  std::vector<Case> cases;
  for (const Case& c : all_small_cases()) {
    const bool combines_options = c.name.starts_with("every_option");
    const bool is_double = c.dtype == c10::kDouble;
    if (combines_options || (is_double && c.queries * c.keys <= 2000)) {
      cases.push_back(c);
    }
  }
  return cases;
}

using Accuracy = testing::TestWithParam<Case>;

TEST_P(Accuracy, MatchesTheReferenceAndRepeatsBitForBit) {
  Case c = GetParam();
  if (tests_cuda_kernels()) {
    c.threads.resize(1);  // the CPU's threads mean nothing to them
  }
  EXPECT_TRUE(is_accurate(c));
}

INSTANTIATE_TEST_SUITE_P(Small, Accuracy, testing::ValuesIn(all_small_cases()), CaseName());
INSTANTIATE_TEST_SUITE_P(Large, Accuracy, testing::ValuesIn(in_all_dtypes(large_cases())),
                         CaseName());
INSTANTIATE_TEST_SUITE_P(Random, Accuracy, testing::ValuesIn(random_cases()), CaseName());

using SecondDerivative = testing::TestWithParam<Case>;

TEST_P(SecondDerivative, MatchesTheReference) {
  const Call call = make_call(GetParam());
  EXPECT_TRUE(Expected(call, Derivatives::second)
                  .is_met_by(evaluate(call, run_operator, Derivatives::second)));
}

INSTANTIATE_TEST_SUITE_P(Small, SecondDerivative, testing::ValuesIn(second_derivative_cases()),
                         CaseName());

}  // namespace
}  // namespace attnops::test

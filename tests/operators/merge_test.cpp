// Attention over parts of the keys, merged, is attention over all of them.
#include <ATen/ops/full.h>
#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "support/accuracy.h"
#include "support/case_table.h"

namespace attnops::test {
namespace {

/// The call over keys [begin, end), in which each of those keys keeps its distance to each query.
Call part_of(Call call, int64_t begin, int64_t end) {
  AttentionOptions& options = call.options;
  const int64_t keys = call.key.size(-2);
  call.key = call.key.slice(-2, begin, end);
  call.value = call.value.slice(-2, begin, end);
  if (at::Tensor& mask = options.attn_mask();
      mask.defined() && mask.dim() > 0 && mask.size(-1) > 1) {
    mask = mask.slice(-1, begin, end);
  }
  if (at::Tensor& lengths = options.key_lengths(); lengths.defined()) {
    lengths = lengths.sub(begin).clamp(0, end - begin);
  }
  options.query_offset(options.query_offset() + (options.align_end() ? keys - end : -begin));
  return call;
}

/// Three uneven parts and an empty one, merged in two rounds.
Outputs run_in_parts(const Call& call) {
  const int64_t keys = call.key.size(-2);
  const auto part = [&](int64_t begin, int64_t end) {
    return run_operator(part_of(call, begin, end));
  };
  const int64_t first_cut = keys / 5;
  const int64_t second_cut = keys * 2 / 3;
  return run_merge(
      {part(second_cut, keys),
       run_merge({part(0, first_cut), part(first_cut, first_cut), part(first_cut, second_cut)})});
}

/// Dropout counts keys from each part's start, and query_offset cannot stand in for an alignment
/// that differs between samples, so cases with those have no equivalent in parts.
std::vector<Case> splittable_cases() {
  std::vector<Case> cases;
  for (Case c : padded_cases()) {
    if (c.name.starts_with("every_option")) {
      c.dropout_p = 0;
      c.align_end = false;
      c.query_offset = 20;
    }
    if (c.dropout_p == 0 && !(c.align_end && c.key_lengths)) {
      c.op = Operator::with_lse;
      cases.push_back(c);
    }
  }
  return cases;
}

std::vector<Case> combined_cases() {
  std::vector<Case> cases = splittable_cases();
  std::erase_if(cases, [](const Case& c) { return !c.name.starts_with("every_option"); });
  return cases;
}

using SplitAndMerged = testing::TestWithParam<Case>;

TEST_P(SplitAndMerged, EqualsTheWhole) {
  const Call call = make_call(GetParam());
  EXPECT_TRUE(Expected(call).is_met_by(evaluate(call, run_in_parts)));
}

INSTANTIATE_TEST_SUITE_P(Small, SplitAndMerged, testing::ValuesIn(splittable_cases()), CaseName());
INSTANTIATE_TEST_SUITE_P(Dtypes, SplitAndMerged, testing::ValuesIn(in_all_dtypes(combined_cases())),
                         CaseName());

TEST(Merge, GivesZerosForAQueryThatSeesNoKeyInAnyPart) {
  const Call call = make_call({.op = Operator::with_lse, .is_causal = true, .query_offset = -1});
  const Results results = evaluate(call, run_in_parts);
  EXPECT_TRUE(is_zero(results.at("output").select(2, 0)));
  EXPECT_TRUE(results.at("lse").select(2, 0).isneginf().all().item<bool>());
  EXPECT_TRUE(is_zero(results.at("grad query").select(2, 0)));
  EXPECT_TRUE(Expected(call).is_met_by(results));
}

TEST(Merge, HasTheSecondDerivativesOfTheWhole) {
  const Call call = make_call(
      {.op = Operator::with_lse, .dtype = at::kDouble, .is_causal = true, .query_offset = -1});
  EXPECT_TRUE(Expected(call, Derivatives::second)
                  .is_met_by(evaluate(call, run_in_parts, Derivatives::second)));
}

TEST(Merge, LeavesASinglePartAsItIs) {
  const Outputs part = run_operator(make_call({.op = Operator::with_lse}));
  const Outputs whole = run_merge({part});
  EXPECT_TRUE(whole.output.equal(part.output));
  EXPECT_TRUE(whole.lse.equal(part.lse));
}

TEST(Merge, WeighsPartsWhoseDenominatorsWouldOverflow) {
  const auto part = [](double value, double lse) {
    return Outputs{at::full({1, 2}, value), at::full({1}, lse)};
  };
  for (const double lse : {-5000.0, 5000.0}) {
    const Outputs whole = run_merge({part(1, lse), part(3, lse), part(100, lse - 200)});
    EXPECT_TRUE(is_close(whole.output, at::full({1, 2}, 2.0), at::kFloat));
    EXPECT_TRUE(is_close(whole.lse, at::full({1}, lse + std::log(2.0)), at::kFloat));
  }
}

}  // namespace
}  // namespace attnops::test

// Inputs on which a careless formula or sum loses digits that the accuracy rule counts on.
#include <ATen/Context.h>
#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

#include <cmath>

#include "support/accuracy.h"

namespace attnops::test {
namespace {

// If all values are equal, no weight matters. Many equal rows then add up any rounding error alike.
TEST(EqualValues, GiveTheParametersNoGradient) {
  for (const at::ScalarType dtype : {at::kDouble, at::kFloat}) {
    for (const int64_t keys : {100, 700}) {  // one tile, and several
      const Results results = evaluate(make_call(
          {.dtype = dtype,
           .query_axes = {1, 2},
           .queries = 2000,
           .keys = keys,
           .mask = {.type = MaskType::floating, .sizes = {1, keys}, .hidden = Hidden::scattered},
           .score = "additive",
           .relative_bias = Sizes{2, 3},
           .layouts = {.query = Layout::constant,
                       .value = Layout::constant,
                       .cotangents = Layout::constant}}));
      for (const char* name : {"grad attn_mask", "grad score_weight", "grad relative_bias"}) {
        // The true result is 0, and one row's terms are of size 1.
        EXPECT_LE(results.at(name).abs().max().item<double>(), relative_floor(dtype))
            << name << " in " << dtype << " with " << keys << " keys";
      }
    }
  }
}

std::vector<Case> cases_that_sum_many_rows() {
  const Sizes bins{2, 65};
  const Mask per_row{MaskType::floating, {1, 2, 96, 1}, Hidden::nothing};
  const Mask per_key{MaskType::floating, {1, 1, 1, 1024}, Hidden::nothing};
  const std::vector<Case> cases{
      {.name = "relative_bias", .queries = 1024, .dim = 64, .relative_bias = bins},
      {.name = "mask_per_key", .queries = 96, .dim = 64, .mask = per_key},
      {.name = "mask_per_row", .op = Operator::with_lse, .queries = 96, .dim = 64, .mask = per_row},
      {.name = "score_weight", .queries = 96, .dim = 8, .value_dim = 64, .score = "additive"},
      {.name = "split_keys",
       .query_axes = {1, 1},
       .queries = 64,
       .dim = 64,
       .relative_bias = Sizes{1, 65},
       .query_offset = 500,
       .threads = {5}},
      {.name = "lse_gradient_and_dropout",
       .op = Operator::with_lse,
       .queries = 96,
       .dim = 64,
       .dropout_p = 0.1,
       .relative_bias = bins,
       .query_offset = 500},
  };
  std::vector<Case> narrow;
  for (Case c : cases) {
    c.keys = 1024;
    narrow.push_back(with_dtype(c, at::kBFloat16));
    narrow.push_back(with_dtype(c, at::kHalf));
  }
  return narrow;
}

using ValuesWithAMean = testing::TestWithParam<Case>;

// Their output is near that mean, so rounding it to 16 bits loses most of what varies.
TEST_P(ValuesWithAMean, LeaveTheParametersGradientsAccurate) {
  Call call = make_call(GetParam());
  call.value = call.value.add(4);
  call.grad_output = call.grad_output.add(0.5);
  const ThreadCount thread_count(GetParam().threads[0]);
  const Results results = evaluate(call);
  EXPECT_TRUE(Expected(call).is_met_by(results));
  EXPECT_TRUE(has_same_bits(results, evaluate(call)));
}

INSTANTIATE_TEST_SUITE_P(, ValuesWithAMean, testing::ValuesIn(cases_that_sum_many_rows()),
                         CaseName());

// With one key, the output is its value.
TEST(SubnormalHalves, SurviveFlushDenormal) {
  Call call = make_call({.dtype = at::kHalf, .query_axes = {1, 1}, .queries = 1, .keys = 1});
  call.value = at::arange(1040, at::kShort).view(at::kHalf).view({1, 1, 1, -1});
  call.value.slice(3, 1, 1040, 2).neg_();
  const ThreadCount one_thread(1);
  if (!at::Context::setFlushDenormal(true)) {
    GTEST_SKIP() << "This CPU cannot flush denormals";
  }
  const at::Tensor output = run_operator(call).output;
  at::Context::setFlushDenormal(false);
  EXPECT_TRUE(output.equal(call.value));
}

// With one key, each row gives its bin exactly its gradient of lse.
TEST(EqualRows, AddUpInTheEndBinOfARelativeBias) {
  constexpr int64_t kQueries = 2000;
  Call call = make_call({.op = Operator::with_lse,
                         .dtype = at::kDouble,
                         .query_axes = {1, 1},
                         .queries = kQueries,
                         .keys = 1,
                         .relative_bias = Sizes{1, 3},
                         .query_offset = 5,
                         .loss = Loss::lse});
  call.grad_lse.fill_(0.1);
  const ThreadCount one_thread(1);
  EXPECT_NEAR(evaluate(call).at("grad relative_bias")[0][0].item<double>(), 0.1 * kQueries,
              0.1 * kQueries * relative_floor(at::kDouble));
}

// A score of 7 caps is 2e-6 short of the cap, so 1 - tanh^2 would keep one digit of the slope.
TEST(NearlySaturatedCap, KeepsTheDigitsOfItsSlope) {
  for (const double score : {-7.0, 7.0}) {
    Call call = make_call({.op = Operator::with_lse,
                           .query_axes = {1, 1},
                           .queries = 1,
                           .keys = 1,
                           .dim = 1,
                           .softcap = 1.0,
                           .loss = Loss::lse});
    call.query.fill_(score);
    call.key.fill_(1);
    call.grad_lse.fill_(1);
    const double slope = 1 / (std::cosh(score) * std::cosh(score));
    EXPECT_NEAR(evaluate(call).at("grad query").item<double>(), slope,
                slope * relative_floor(at::kFloat));
  }
}

}  // namespace
}  // namespace attnops::test

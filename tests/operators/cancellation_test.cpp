// Inputs on which a careless formula or sum loses digits that the accuracy rule counts on.
#include <ATen/Context.h>
#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

#include <cmath>

#include "support/accuracy.h"
#include "support/grid_case.h"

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

std::vector<Case> cases_with_long_rows() {
  std::vector<Case> cases{
      {.name = "plain", .threads = {1, 5}},
      {.name = "just_over_a_tile", .keys = 257},
      {.name = "one_query", .queries = 1},
      {.name = "causal", .is_causal = true, .align_end = true, .threads = {1, 5}},
      {.name = "grouped_heads", .query_axes = {1, 2}, .key_axes = Sizes{1, 1}, .enable_gqa = true},
      {.name = "masked", .mask = {MaskType::boolean, {1, 1024}, Hidden::scattered}},
      {.name = "capped", .softcap = 50.0},
      {.name = "cosine", .score = "cosine"},
      {.name = "additive", .dim = 8, .value_dim = 64, .score = "additive"},
      {.name = "wide", .queries = 8, .keys = 512, .dim = 264},
      {.name = "lse_gradient", .op = Operator::with_lse},
      {.name = "learned_bias", .relative_bias = Sizes{1, 65}, .query_offset = 500},
      {.name = "packed",
       .op = Operator::packed,
       .query_axes = {1},
       .query_lengths = Sizes{3, 40},
       .key_lengths = Sizes{20, 1024}},
  };
  const Case usual;
  for (Case& c : cases) {
    c.query_axes = c.query_axes == usual.query_axes ? Sizes{1, 1} : c.query_axes;
    c.queries = c.queries == usual.queries ? 64 : c.queries;
    c.keys = c.keys == usual.keys ? 1024 : c.keys;
    c.dim = c.dim == usual.dim ? 64 : c.dim;
  }
  cases.push_back({.name = "long", .query_axes = {1, 1}, .queries = 64, .keys = 4096, .dim = 64});
  return in_all_dtypes(cases);
}

using KeysAndValuesWithAMean = testing::TestWithParam<Case>;

// A row's residual reaches its query's gradient times the mean of the keys that it attends to.
TEST_P(KeysAndValuesWithAMean, LeaveTheQueriesGradientsAccurate) {
  Call call = make_call(GetParam());
  call.key = call.key.add(GetParam().score == "additive" ? 0 : 3);
  call.value = call.value.add(3);
  const Expected expected(call);
  for (const int threads : GetParam().threads) {
    const ThreadCount thread_count(threads);
    const Results results = evaluate(call);
    EXPECT_TRUE(expected.is_met_by(results)) << "with " << threads << " threads";
    EXPECT_TRUE(has_same_bits(results, evaluate(call)));
  }
}

INSTANTIATE_TEST_SUITE_P(, KeysAndValuesWithAMean, testing::ValuesIn(cases_with_long_rows()),
                         CaseName());

// Over all the keys the means are 0, and only one query looks at the cluster that has them.
TEST(ClustersWithAMean, LeaveTheOneQueryThatSeesThemAccurate) {
  for (const at::ScalarType dtype : {at::kBFloat16, at::kHalf}) {
    Call call =
        make_call({.dtype = dtype, .query_axes = {1, 1}, .queries = 100, .keys = 1536, .dim = 64});
    const at::Tensor cluster = at::arange(1536).remainder(3).sub(1);
    call.key = call.key.add(cluster.unsqueeze(1), 3);
    call.value = call.value.add(cluster.unsqueeze(1), 3);
    call.options.attn_mask(cluster.eq(at::arange(100).eq(77).unsqueeze(1)));
    EXPECT_TRUE(is_accurate(call)) << dtype;
  }
}

TEST(PixelsWithAMean, LeaveTheQueriesGradientsAccurate) {
  const GridCase c{.axes = {{.size = 20, .kernel = 19}, {.size = 20, .kernel = 19}},
                   .rest = {.dtype = at::kBFloat16, .query_axes = {1, 1}, .dim = 32}};
  Call call = c.make();
  call.key = call.key.add(3);
  call.value = call.value.add(3);
  const Expected expected(call, Derivatives::first,
                          [&](const Call& given) { return c.masked(given); });
  EXPECT_TRUE(expected.is_met_by(evaluate(call, [&](const Call& given) { return c.run(given); })));
}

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

TEST(NearlySaturatedAdditiveScore, KeepsTheDigitsOfItsSlope) {
  // Inputs as large as the last two take the plain tanh, and not its factored form.
  for (const auto& [sum, key] : {std::pair{-7.0, 1}, {7.0, 1}, {-7.0, 100}, {7.0, 100}}) {
    Call call = make_call({.op = Operator::with_lse,
                           .query_axes = {1, 1},
                           .queries = 1,
                           .keys = 1,
                           .dim = 1,
                           .scale = 1.0,
                           .score = "additive",
                           .loss = Loss::lse});
    call.query.fill_(sum - key);
    call.key.fill_(key);
    call.options.score_weight().fill_(1);
    call.grad_lse.fill_(1);
    const double slope = 1 / (std::cosh(sum) * std::cosh(sum));
    EXPECT_NEAR(evaluate(call).at("grad query").item<double>(), slope,
                slope * relative_floor(at::kFloat));
  }
}

}  // namespace
}  // namespace attnops::test

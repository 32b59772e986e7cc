// Inputs on which a careless formula or sum loses digits that the accuracy rule counts on.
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

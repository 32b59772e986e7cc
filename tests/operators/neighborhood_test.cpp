// Attention on grids, against the float64 reference under a dense mask.
#include "attnops/neighborhood.h"

#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include "operators/flags.h"
#include "support/accuracy.h"
#include "support/device.h"
#include "support/grid_case.h"

namespace attnops::test {
namespace {

testing::AssertionResult is_accurate_on_grid(const GridCase& c, const Call& call,
                                             Derivatives derivatives = Derivatives::first) {
  const ThreadCount threads(c.rest.threads[0]);
  const auto run = [&] {
    return evaluate(call, [&](const Call& given) { return c.run(given); }, derivatives);
  };
  const Results results = run();
  testing::AssertionResult verdict = Expected(call, derivatives, [&](const Call& given) {
                                       return c.masked(given);
                                     }).is_met_by(results);
  verdict = verdict ? has_same_bits(results, run()) : verdict;
  return verdict << "\nin " << c;
}

/// Large enough for several patches, tiles and waves.
std::vector<GridCase> large_grid_cases() {
  const std::vector<GridCase> shapes = {
      {.name = "image", .axes = {{.size = 23, .kernel = 7}, {.size = 30, .kernel = 7}}},
      {.name = "wide", .axes = {{.size = 4, .kernel = 3}, {.size = 210, .kernel = 9}}},
      {.name = "tall", .axes = {{.size = 200, .kernel = 5}, {.size = 2, .kernel = 3}}},
      {.name = "long", .axes = {{.size = 900, .kernel = 301}}, .window = "clip"},
      {.name = "whole", .axes = {{.size = 24, .kernel = 99}, {.size = 25, .kernel = 25}}},
      {.name = "swin",
       .axes = {{.size = 21, .kernel = 7, .shift = 3}, {.size = 28, .kernel = 7, .shift = 3}},
       .window = "block"},
      {.name = "video",
       .axes = {{.size = 5, .kernel = 3, .is_causal = true},
                {.size = 11, .kernel = 5, .stride = 2},
                {.size = 13, .kernel = 5, .dilation = 2}}}};
  std::vector<GridCase> cases;
  for (const GridCase& shape : shapes) {
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
      GridCase& c = cases.emplace_back(shape);
      const bool has_options = (cases.size() + cases.size() / 2) % 2 == 0;
      c.name += c10::str('_', dtype);
      c.has_bias = true;
      c.has_key_mask = has_options;
      c.rest = {.dtype = dtype,
                .query_axes = {1, 2},
                .key_axes = Sizes{1, has_options ? 1 : 2},
                .dim = c.name.starts_with("whole") ? 64 : 16,
                .dropout_p = has_options ? 0.2 : 0,
                .threads = {3},
                .seed = 1};
    }
  }
  return cases;
}

std::vector<GridCase> random_grid_cases() {
  std::vector<GridCase> cases;
  cases.reserve(seed_range.count / 2);
  for (uint64_t n = 0; n < seed_range.count / 2; ++n) {
    cases.push_back(random_grid_case(seed_range.first + n));
  }
  return cases;
}

using GridAccuracy = testing::TestWithParam<GridCase>;

TEST_P(GridAccuracy, MatchesTheReferenceAndRepeatsBitForBit) {
  EXPECT_TRUE(is_accurate_on_grid(GetParam(), GetParam().make()));
}

INSTANTIATE_TEST_SUITE_P(Large, GridAccuracy, testing::ValuesIn(large_grid_cases()), CaseName());
INSTANTIATE_TEST_SUITE_P(Random, GridAccuracy, testing::ValuesIn(random_grid_cases()), CaseName());

TEST(Grid, SecondDerivativesMatchTheReference) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    GridCase c = random_grid_case(seed);
    c.rest.dtype = at::kDouble;
    c.rest.dim = 3;
    c.rest.value_dim = 2;
    EXPECT_TRUE(is_accurate_on_grid(c, c.make(), Derivatives::second));
  }
}

TEST(Grid, AQueryWhoseKeysAreAllMaskedGetsNothing) {
  for (const at::ScalarType dtype : kAllDtypes) {
    const GridCase c{.axes = {{.size = 6, .kernel = 3}, {.size = 7, .kernel = 3}},
                     .has_bias = true,
                     .has_key_mask = true,
                     .rest = {.op = Operator::with_lse, .dtype = dtype}};
    const Call call = c.make();
    call.options.attn_mask().slice(3, 0, 21).fill_(false);  // all that the first two rows see
    const Outputs outputs = c.run(call);
    EXPECT_TRUE(is_zero(outputs.output.slice(2, 0, 14)));
    EXPECT_TRUE(outputs.lse.slice(2, 0, 14).isneginf().all().item<bool>());
    EXPECT_TRUE(is_accurate_on_grid(c, call));
  }
}

TEST(Grid, EmptyInputsAndTheLargestKernel) {
  constexpr int64_t kLargest = int64_t{1} << 30;
  const std::vector<GridCase> cases = {
      {.axes = {{.size = 0, .kernel = 3}, {.size = 4, .kernel = 3}}},
      {.axes = {{.size = 4, .kernel = 3}}, .rest = {.query_axes = {0, 2}}},
      {.axes = {{.size = 4, .kernel = 3}}, .rest = {.dim = 0, .value_dim = 3}},
      {.axes = {{.size = 4, .kernel = 3}}, .rest = {.value_dim = 0}},
      {.axes = {{.size = 3, .kernel = kLargest, .stride = kLargest},
                {.size = 4, .kernel = kLargest, .dilation = kLargest}}}};
  for (const GridCase& c : cases) {
    EXPECT_TRUE(is_accurate_on_grid(c, c.make()));
  }
}

TEST(Grid, ErrorsNameTheArgumentTheRuleAndTheValue) {
  const at::Tensor x = at::randn({2, 5, 6, 4, 8}, tested_device);
  const auto expect_refusal = [&](const NeighborhoodOptions& options, const std::string& message,
                                  const at::Tensor& key = {}) {
    try {
      neighborhood_attention(x, key.defined() ? key : x, x, options);
      ADD_FAILURE() << "no error, instead of: " << message;
    } catch (const c10::Error& error) {
      EXPECT_EQ(error.msg(), "attnops::neighborhood_attention: " + message);
    }
  };
  const auto square = [] { return NeighborhoodOptions({3, 3}); };
  expect_refusal(NeighborhoodOptions({1, 1, 1, 1}), "kernel_size must have 1 to 3 entries, got 4");
  expect_refusal(NeighborhoodOptions({3}),
                 "query must have 4 axes: the batch, 1 as in kernel_size, heads and depth, got "
                 "[2, 5, 6, 4, 8]");
  expect_refusal(NeighborhoodOptions({3, 0}), "kernel_size[1] must be from 1 to 1073741824, got 0");
  expect_refusal(square().window("roll"),
                 R"(window must be "slide", "clip" or "block", got "roll")");
  expect_refusal(square().stride({1, 4}), "stride[1] must be from 1 to 3, got 4");
  expect_refusal(square().dilation({2}),
                 "dilation must have as many entries as kernel_size, 2, got [2]");
  expect_refusal(square().shift({1, 0}), R"(shift[0] must be 0 with window "slide", got 1)");
  expect_refusal(square().window("block").shift({3, 0}), "shift[0] must be from 0 to 2, got 3");
  expect_refusal(square().window("block").stride({2, 1}),
                 R"(stride[0] must be 1 with window "block", got 2)");
  expect_refusal(square().relative_bias(x.new_ones({4, 3, 3})),
                 "relative_bias must have shape [4 or 1, 5, 5], got [4, 3, 3]");
  expect_refusal(square().key_mask(x.new_ones({2, 5, 6})), "key_mask must be bool, got Float");
  expect_refusal(square().key_mask(x.new_ones({5, 6}, at::kBool)),
                 "key_mask must have shape [2, 5, 6], got [5, 6]");
  expect_refusal(square().dropout_p(2), "dropout_p must be between 0 and 1, got 2");
  expect_refusal(square(),
                 "key must have query's batch and grid, [2, 5, 6], and then heads and depth, got "
                 "[2, 6, 5, 4, 8]",
                 x.transpose(1, 2));
}

}  // namespace
}  // namespace attnops::test

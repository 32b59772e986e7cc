// What only the emulator can see or change: bank conflicts, and the device's limits.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <gtest/gtest.h>

#include "attnops/attention.h"
#include "emulator/emulator.h"
#include "support/accuracy.h"
#include "support/case_table.h"
#include "support/reference.h"

namespace attnops::test {
namespace {

using emulator::counts;
using emulator::settings;

TEST(TensorCoreKernels, LoadTheirTilesWithoutBankConflicts) {
  for (const at::ScalarType dtype : {at::kBFloat16, at::kFloat}) {
    for (const int64_t dim : {64, 128, dtype == at::kFloat ? 32 : 256}) {
      for (const int64_t queries : {3, 130}) {
        counts = {};
        EXPECT_TRUE(
            is_accurate(make_call({.dtype = dtype, .queries = queries, .keys = 130, .dim = dim})));
        EXPECT_GT(counts.mmas, 0);
        EXPECT_GT(counts.tile_phases, 0);
        EXPECT_EQ(counts.bank_conflicts, 0) << dtype << ", D = " << dim << ", L = " << queries;
      }
    }
  }
}

TEST(TensorCoreKernels, SkipTheTilesOutsideAWindow) {
  const auto mmas_at = [](int64_t tokens) {
    counts = {};
    evaluate(make_call({.dtype = at::kBFloat16,
                        .query_axes = {1, 1},
                        .queries = tokens,
                        .keys = tokens,
                        .window_left = 20,
                        .window_right = 20}));
    return counts.mmas;
  };
  EXPECT_LT(mmas_at(2048), 5 * mmas_at(512));
}

int64_t mmas_of(const Call& call) {
  counts = {};
  evaluate(call);
  return counts.mmas;
}

TEST(TensorCoreKernels, SkipTheTilesThatAMaskHides) {
  Call call =
      make_call({.dtype = at::kBFloat16, .query_axes = {1, 1}, .queries = 512, .keys = 512});
  const at::Tensor blocks = at::arange(512).div(128, "floor");
  const int64_t all = mmas_of(call);
  call.options.attn_mask(blocks == blocks.unsqueeze(1));
  EXPECT_EQ(4 * mmas_of(call), all);
}

TEST(TensorCoreKernels, DoNotPayForPaddingAtHeadSizes32And96) {
  for (const at::ScalarType dtype : {at::kBFloat16, at::kFloat}) {
    const auto mmas_at = [&](int64_t dim) {
      return mmas_of(make_call({.dtype = dtype,
                                .query_axes = {1, 1},
                                .queries = 256,
                                .keys = 256,
                                .dim = dim,
                                .is_causal = true}));
    };
    EXPECT_EQ(2 * mmas_at(32), mmas_at(64));
    EXPECT_EQ(4 * mmas_at(96), 3 * mmas_at(128));
  }
}

TEST(TensorCoreKernels, ComputeTheWeights) {
  for (const at::ScalarType dtype : {at::kBFloat16, at::kFloat}) {
    EXPECT_GT(mmas_of(make_call({.op = Operator::weights, .dtype = dtype})), 0);
  }
}

TEST(TensorCoreKernels, PutAGroupsHeadsInOneTile) {
  const auto mmas_with = [](int64_t heads) {
    counts = {};
    run_operator(make_call({.dtype = at::kBFloat16,
                            .query_axes = {1, heads},
                            .key_axes = Sizes{1, 1},
                            .queries = 1,
                            .keys = 100,
                            .enable_gqa = true}));
    return counts.mmas;
  };
  EXPECT_EQ(mmas_with(16), mmas_with(1));
}

// Tensor cores cut their sums towards zero, and a float16 row of 2^20 keys would be 0.66% low.
TEST(LongSums, StayOffTheTensorCoresUnlessAWindowBoundsThem) {
  const auto uses_tensor_cores = [](at::ScalarType dtype, int64_t keys,
                                    std::optional<int64_t> reach) {
    const at::Tensor x = at::ones({1, 1, 1, 8}, dtype);
    const at::Tensor many = x.expand({1, 1, keys, 8});
    const at::Tensor one = at::ones({1}, at::kLong);
    counts = {};
    EXPECT_TRUE(
        attention(x, many, many,
                  AttentionOptions().key_lengths(one).window_left(reach).window_right(reach))
            .equal(x));
    return counts.mmas > 0;
  };
  EXPECT_TRUE(uses_tensor_cores(at::kHalf, 1 << 19, {}));
  EXPECT_FALSE(uses_tensor_cores(at::kHalf, 1 << 20, {}));
  EXPECT_TRUE(uses_tensor_cores(at::kHalf, 1 << 20, 1000));
  EXPECT_TRUE(uses_tensor_cores(at::kBFloat16, 1 << 20, {}));
  EXPECT_FALSE(uses_tensor_cores(at::kBFloat16, 1 << 23, {}));
}

TEST(Sm86, RunsEveryHeadSizeIn99KiB) {
  const emulator::ScopedSettings scope;
  settings.limits.capability = 86;
  settings.limits.shared_bytes = 99 << 10;
  for (const at::ScalarType dtype : {at::kBFloat16, at::kFloat}) {
    for (const int64_t dim : {64, 128, 256}) {
      Case c{.dtype = dtype, .query_axes = {1, 3}, .queries = 70, .dim = dim};
      c.relative_bias = Sizes{3, 9};
      EXPECT_TRUE(is_accurate(c));
      c.op = Operator::weights;
      EXPECT_TRUE(is_accurate(c));
    }
  }
}

TEST(Sm75, RunsEveryOptionOnTheGeneralKernelsIn64KiB) {
  const emulator::ScopedSettings scope;
  settings.limits.capability = 75;
  settings.limits.shared_bytes = 64 << 10;
  counts = {};
  for (const Case& c : all_small_cases()) {
    if (c.name.starts_with("every_option") && c.layouts.query == Layout::contiguous) {
      EXPECT_TRUE(is_accurate(c));
    }
  }
  EXPECT_EQ(counts.mmas, 0);
}

TEST(Dropout, DropsTheSameWeightsAsTheCpu) {
  const at::Tensor kept = recover_dropout_mask({2, 3, 70, 150}, 0.3, 1);
  const emulator::ScopedSettings scope;
  settings.is_on = false;
  EXPECT_TRUE(recover_dropout_mask(kept.sizes(), 0.3, 1).equal(kept));
}

}  // namespace
}  // namespace attnops::test

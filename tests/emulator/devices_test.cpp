// What only the emulator can see or change: bank conflicts, and the device's limits.
#include <gtest/gtest.h>

#include "emulator/emulator.h"
#include "support/accuracy.h"
#include "support/case_table.h"
#include "support/reference.h"

namespace attnops::test {
namespace {

using emulator::counts;
using emulator::settings;

TEST(TensorCoreKernels, LoadTheirTilesWithoutBankConflicts) {
  for (const at::ScalarType dtype : {at::kBFloat16, at::kHalf}) {
    for (const int64_t dim : {64, 128, 256}) {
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

TEST(FallingCumulativeLengths, CauseNoStrayAccess) {
  const emulator::ScopedSettings scope;
  settings.lets_blocks_overlap = true;
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
    Call call = make_call({.op = Operator::packed,
                           .dtype = dtype,
                           .query_axes = {2},
                           .query_lengths = Sizes{5, 70, 9},
                           .key_lengths = Sizes{5, 70, 9}});
    call.cu_seqlens_q[1] = INT64_MAX;
    call.cu_seqlens_k[2] = INT64_MIN;
    EXPECT_TRUE(is_finite(evaluate(call)));
  }
}

}  // namespace
}  // namespace attnops::test

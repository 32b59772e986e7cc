// What is particular to the CUDA kernels, on a GPU or in the emulator.
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include <iostream>

#include "attnops/attention.h"
#include "attnops/graph.h"
#include "ops/common/cuda/call.h"
#include "support/accuracy.h"
#include "support/device.h"

namespace attnops::test {
namespace {

/// Each tensor-core head size and a wider one, over several tiles of rows and keys.
std::vector<Case> tiling_cases() {
  std::vector<Case> cases;
  for (const int64_t dim : {64, 128, 256, 264}) {
    const std::string size = "_" + std::to_string(dim);
    cases.push_back({.name = "causal" + size,
                     .query_axes = {1, 1},
                     .queries = 260,
                     .keys = 260,
                     .dim = dim,
                     .is_causal = true});
    cases.push_back({.name = "options" + size,
                     .op = Operator::with_lse,
                     .query_axes = {2, 2},
                     .key_axes = Sizes{2, 1},
                     .queries = 70,
                     .keys = 75,
                     .dim = dim,
                     .value_dim = dim - 7,
                     .mask = {MaskType::floating, {70, 75}},
                     .dropout_p = 0.2,
                     .enable_gqa = true,
                     .softcap = 3.0,
                     .window_left = 50,
                     .relative_bias = Sizes{2, 41},
                     .alibi_slope = 0.1,
                     .key_lengths = Sizes{75, 40}});
  }
  // The plain loop, with masked tiles on both sides of it, at each depth that it has.
  for (const int64_t dim : {24, 64, 96, 104}) {
    cases.push_back({.name = "plain_" + std::to_string(dim),
                     .query_axes = {1, 4},
                     .key_axes = Sizes{1, 2},
                     .queries = 300,
                     .keys = 330,
                     .dim = dim,
                     .value_dim = dim - 8,
                     .enable_gqa = true,
                     .window_left = 170,
                     .window_right = 150});
  }
  for (const char* score : {"dot", "additive"}) {
    cases.push_back({.name = std::string("widest_") + score, .dim = 2048, .score = score});
  }
  return in_all_dtypes(cases);
}

using Tiling = testing::TestWithParam<Case>;

TEST_P(Tiling, MatchesTheReference) {
  EXPECT_TRUE(is_accurate(GetParam()));
}

INSTANTIATE_TEST_SUITE_P(Cuda, Tiling, testing::ValuesIn(tiling_cases()), CaseName());

// The forward pass takes its taller tiles only when they fill the device.
TEST(ManyHeads, TakeTheTallTiles) {
  const int64_t heads = ops::start_cuda_call(at::empty({1}, tested_device))->limits.multiprocessors;
  for (const at::ScalarType dtype : {at::kBFloat16, at::kHalf}) {
    for (const int64_t dim : {64, 128}) {
      Case c{.dtype = dtype, .query_axes = {1, heads}, .queries = 130, .keys = 100, .dim = dim};
      EXPECT_TRUE(is_accurate(c));
      c.mask = {MaskType::floating, {130, 100}};
      c.dropout_p = 0.2;
      c.is_causal = true;
      c.relative_bias = Sizes{heads, 41};
      EXPECT_TRUE(is_accurate(c));
    }
  }
}

TEST(DenseMask, MayHideWholeTilesAlongAnyAxis) {
  const std::vector<Sizes> shapes{{2, 4, 150, 600}, {2, 1, 1, 600}, {4, 150, 1}, {150, 600}};
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16, at::kDouble}) {
    for (const Sizes& shape : shapes) {
      Call call = make_call({.dtype = dtype,
                             .query_axes = {2, 4},
                             .key_axes = Sizes{2, 2},
                             .queries = 150,
                             .keys = 600,
                             .enable_gqa = true,
                             .window_right = 500});
      // Single pairs, far apart: at a region's edge, alone in a word, and in one head of a group.
      const at::Tensor shown = at::rand(shape) < 12.0 / c10::multiply_integers(shape);
      call.options.attn_mask(
          dtype == at::kBFloat16 ? shown : at::randn(shape, dtype).masked_fill(~shown, -INFINITY));
      EXPECT_TRUE(is_accurate(call)) << dtype << " with a mask of " << at::IntArrayRef(shape);
    }
  }
}

TEST(Weights, SpanSeveralRunsOfKeys) {
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16, at::kDouble}) {
    for (const Operator op : {Operator::weights, Operator::mean_weights}) {
      EXPECT_TRUE(is_accurate(Case{.op = op,
                                   .dtype = dtype,
                                   .queries = 70,
                                   .keys = dtype == at::kFloat ? 1100 : 701,
                                   .window_right = 600}));
    }
  }
}

TEST(AdditiveScores, MixTheFactoredAndThePlainForm) {
  for (const at::ScalarType dtype : {at::kFloat, at::kDouble}) {
    Call call =
        make_call({.dtype = dtype, .queries = 70, .keys = 130, .dim = 71, .score = "additive"});
    // These cancel, and their exponentials overflow.
    call.query.select(-1, 40).select(-1, 3).fill_(400);
    call.key.select(-1, 40).select(-1, 100).fill_(-400.5);
    call.query.select(-1, 0).fill_(10);
    call.key.select(-1, 0).fill_(10);
    EXPECT_TRUE(is_accurate(call));
  }
}

TEST(HeadSize, PastTheLimitIsAnError) {
  for (const Case& c : {Case{.dim = 2049, .value_dim = 8}, Case{.value_dim = 2049}}) {
    try {
      run_operator(make_call(c));
      ADD_FAILURE() << "no error";
    } catch (const c10::Error& error) {
      EXPECT_NE(std::string(error.what()).find("at most 2048, got 2049"), std::string::npos);
    }
  }
}

/// An assertion ends a GPU's use in its process, so there the call runs in another.
void expect_assertion(const std::function<at::Tensor()>& call, const std::string& pattern) {
  const auto error_of_call = [&]() -> std::string {
    try {
      call().cpu();
    } catch (const std::exception& error) {
      return error.what();
    }
    return "no error";
  };
  if (tested_device.is_cpu()) {
    EXPECT_TRUE(
        testing::Matcher<std::string>(testing::ContainsRegex(pattern)).Matches(error_of_call()))
        << error_of_call() << " does not match " << pattern;
    return;
  }
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT((std::cerr << error_of_call(), std::_Exit(0)), testing::ExitedWithCode(0), pattern);
}

at::Tensor on_device(const std::vector<int64_t>& values) {
  return at::tensor(values).to(tested_device);
}

TEST(Assertions, NameLengthsThatAreOutOfRange) {
  const at::Tensor q = at::randn({2, 1, 4, 8}, tested_device);
  const at::Tensor k = at::randn({2, 1, 6, 8}, tested_device);
  for (const int64_t stray : {int64_t{-1}, int64_t{7}, INT64_MAX, INT64_MIN}) {
    const at::Tensor lengths = on_device({4, stray});
    expect_assertion([&] { return attention(q, k, k, AttentionOptions().key_lengths(lengths)); },
                     "attnops::attention: key_lengths must be between 0 and 6");
  }
  const auto options = AttentionOptions().query_lengths(on_device({5, 0}).to(at::kInt));
  expect_assertion([&] { return attention_weights(q, k, options); },
                   "attnops::attention_weights: query_lengths must be between 0 and 4");
}

TEST(Assertions, NameCumulativeLengthsThatBreakARule) {
  const at::Tensor x = at::randn({9, 1, 8}, tested_device);
  const at::Tensor valid = on_device({0, 4, 9});
  for (const auto& starts :
       {Sizes{1, 4, 9}, Sizes{0, 5, 4}, Sizes{0, 5, 10}, Sizes{0, 3, 9}, Sizes{0, INT64_MIN, 2}}) {
    expect_assertion([&] { return attention_packed(x, x, x, valid, on_device(starts), 5, 5); },
                     "cu_seqlens_k must rise from 0 to at most the 9 tokens, by at most "
                     "max_seqlen_k, 5, at a time");
  }
  // With this bound, no other kernel runs.
  expect_assertion([&] { return attention_packed(x, x, x, valid, valid, 0, 5); }, "cu_seqlens_q");
}

TEST(Assertions, NameTheEndOfAnEdgeThatIsOutOfRange) {
  const at::Tensor q = at::randn({3, 1, 8}, tested_device);
  const at::Tensor k = at::randn({5, 1, 8}, tested_device);
  for (const int64_t stray : {int64_t{-1}, int64_t{5}, int64_t{1} << 32}) {
    for (const int64_t end : {0, 1}) {
      const at::Tensor edges = q.new_zeros({2, 300}, at::kLong);
      edges[end][299] = stray;
      expect_assertion([&] { return graph_attention(q, k, k, edges); },
                       end == 0
                           ? "edge_index.0. must be at least 0 and under the node count of key, 5"
                           : "edge_index.1. must be .* of query, 3");
    }
  }
}

TEST(Offsets, ReachPastFourBillionElements) {
  constexpr int64_t kFar = int64_t{1} << 32;
  constexpr int64_t kSpacing = 4096;
  const at::Tensor buffer =
      at::empty({kFar + 4 * kSpacing}, at::TensorOptions(tested_device).dtype(at::kHalf));
  const Call call = make_call({.dtype = at::kHalf,
                               .query_axes = {2, 2},
                               .queries = 2,
                               .keys = 2,
                               .mask = {MaskType::floating, {2, 2, 2, 2}, Hidden::nothing}});
  for (int64_t axis = 0; axis < 3; ++axis) {
    int64_t start = -kSpacing;
    const auto spread = [&](const at::Tensor& tensor) {
      Sizes strides = tensor.strides().vec();
      strides[axis] = kFar;
      return buffer.as_strided(tensor.sizes(), strides, start += kSpacing).copy_(tensor);
    };
    const auto run_spread = [&](const Call& leaves) {
      const auto apart = [&](const at::Tensor& leaf) {
        return stand_in_for(leaf, spread(leaf.detach()));
      };
      return Outputs{attention(apart(leaves.query), apart(leaves.key), apart(leaves.value),
                               AttentionOptions().attn_mask(apart(leaves.options.attn_mask())))
                         .cpu(),
                     {}};
    };
    EXPECT_TRUE(Expected(call).is_met_by(evaluate(call, run_spread))) << axis;
  }
}

TEST(Merge, TakesMorePartsThanOneLaunchCarries) {
  const Call call = make_call({.op = Operator::with_lse, .keys = 19});
  const auto run_key_by_key = [](const Call& whole) {
    std::vector<Outputs> parts;
    for (int64_t key = 0; key < whole.key.size(2); ++key) {
      Call part = whole;
      part.key = whole.key.narrow(2, key, 1);
      part.value = whole.value.narrow(2, key, 1);
      parts.push_back(run_operator(part));
    }
    return run_merge(parts);
  };
  EXPECT_TRUE(Expected(call).is_met_by(evaluate(call, run_key_by_key)));
}

}  // namespace
}  // namespace attnops::test

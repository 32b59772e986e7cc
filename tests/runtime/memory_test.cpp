// No shape or option makes the kernels build the L x S matrix, forward or backward.
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <vector>

#include "support/evaluate.h"

namespace attnops::test {
namespace {

constexpr int64_t kLength = 8192;
constexpr int64_t kMatrixBytes = kLength * kLength * 4;

int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return usage.ru_maxrss * 1024;
#endif
}

/// The process's peak cannot be reset, so every case is held to the peak from before the first.
class Memory : public testing::TestWithParam<Case> {
 protected:
  static void SetUpTestSuite() {
    evaluate(make_call({}));
    baseline_ = peak_resident_bytes();
  }

  static inline int64_t baseline_ = 0;
};

TEST_P(Memory, StaysFarBelowOneScoreMatrix) {
  const ThreadCount thread_count(2);
  evaluate(make_call(GetParam()));
  EXPECT_LT(peak_resident_bytes() - baseline_, kMatrixBytes / 2);
}

std::vector<Case> long_cases() {
  std::vector<Case> cases{
      {.name = "dim_1", .dim = 1},
      {.name = "dim_3_bfloat16", .dtype = at::kBFloat16, .dim = 3},
      {.name = "dim_59", .dim = 59, .value_dim = 3, .is_causal = true},
      {.name = "dim_257", .dim = 257, .value_dim = 3, .window_left = 64, .window_right = 64},
      {.name = "rank_2", .query_axes = {}},
      {.name = "rank_3", .query_axes = {1}},
      {.name = "rank_5", .query_axes = {1, 1, 1}},
      {.name = "mask_rank_3", .mask = {MaskType::floating, {1, 1, kLength}}},
      {.name = "strided", .layouts = {.query = Layout::transposed, .key = Layout::strided}},
      {.name = "additive", .dim = 2, .score = "additive"},
      {.name = "packed", .op = Operator::packed, .query_axes = {1}},
      {.name = "every_option",
       .op = Operator::with_lse,
       .dropout_p = 0.1,
       .is_causal = true,
       .score = "cosine",
       .softcap = 5.0,
       .relative_bias = Sizes{1, 65},
       .alibi_slope = 0.01,
       .key_lengths = Sizes{kLength - 1}},
  };
  for (Case& c : cases) {
    c.queries = c.keys = kLength;
    if (c.query_axes.size() == 2) {
      c.query_axes = {1, 1};
    }
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(, Memory, testing::ValuesIn(long_cases()), CaseName());

TEST(MeanWeightsMemory, ForwardHoldsNoPerHeadMatrices) {
  // Sixteen heads of a quarter of the length make up one full matrix.
  const Call call = make_call({.op = Operator::mean_weights,
                               .query_axes = {1, 16},
                               .queries = kLength / 4,
                               .keys = kLength / 4});
  const int64_t baseline = peak_resident_bytes();
  run_operator(call);
  EXPECT_LT(peak_resident_bytes() - baseline, kMatrixBytes / 4);
}

}  // namespace
}  // namespace attnops::test

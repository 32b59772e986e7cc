// The dropout mask is fair, and depends on the seed and on (batch, head, i, j) alone.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <cmath>

#include "attnops/attention.h"
#include "support/accuracy.h"
#include "support/reference.h"

namespace attnops::test {
namespace {

constexpr uint64_t kSeed = 7;
constexpr double kDropout = 0.25;

/// The weights after dropout, (B, H, L, S), from equal scores and an identity matrix of values.
at::Tensor dropped_weights(at::IntArrayRef sizes, at::ScalarType dtype = at::kFloat) {
  Call call;
  call.query = at::zeros({sizes[0], sizes[1], sizes[2], 1}, dtype);
  call.key = at::zeros({sizes[0], sizes[1], sizes[3], 1}, dtype);
  call.value = at::eye(sizes[3], dtype);
  call.options.dropout_p(kDropout);
  call.dropout_seed = kSeed;
  return run_operator(call).output;
}

/// Whether each mean of independent events is within five standard deviations of `probability`.
testing::AssertionResult happens_with(double probability, const at::Tensor& events,
                                      at::IntArrayRef summed_axes = {0, 1, 2, 3}) {
  const at::Tensor rates = events.to(at::kDouble).mean(summed_axes);
  const double trials = static_cast<double>(events.numel()) / static_cast<double>(rates.numel());
  const double deviations = rates.sub(probability).abs().max().item<double>() /
                            std::sqrt(probability * (1 - probability) / trials);
  if (deviations < 5) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << deviations << " standard deviations from " << probability;
}

TEST(Dropout, ScalesTheKeptWeights) {
  const at::Tensor weights = dropped_weights({2, 2, 20, 64}, at::kDouble);
  const at::Tensor kept = recover_dropout_mask(weights.sizes(), kDropout, kSeed);
  EXPECT_TRUE(is_close(weights, kept.to(at::kDouble).div(64 * (1 - kDropout)), at::kDouble));
  EXPECT_TRUE(happens_with(1 - kDropout, kept));
}

TEST(Dropout, DropsAtTheRateAskedFor) {
  for (const double dropout_p : {0.001, 0.1, 0.5, 0.9, 0.999}) {
    const at::Tensor kept = recover_dropout_mask({2, 4, 256, 512}, dropout_p, kSeed);
    EXPECT_TRUE(happens_with(1 - dropout_p, kept)) << dropout_p;
  }
}

TEST(Dropout, FavoursNoSampleHeadQueryOrKey) {
  const at::Tensor kept = recover_dropout_mask({4, 4, 128, 128}, kDropout, kSeed);
  EXPECT_TRUE(happens_with(1 - kDropout, kept, {2, 3}));
  EXPECT_TRUE(happens_with(1 - kDropout, kept, {0, 1, 2}));
  EXPECT_TRUE(happens_with(1 - kDropout, kept, {0, 1, 3}));
}

// At p = 1/2 two independent draws agree half of the time, and the agreements are independent too.
TEST(Dropout, DrawsIndependentlyAlongEveryAxis) {
  const at::Tensor kept = recover_dropout_mask({3, 3, 130, 260}, 0.5, kSeed);
  for (int64_t axis = 0; axis < 4; ++axis) {
    for (const int64_t lag : {1, 2, 3, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256}) {
      if (lag < kept.size(axis)) {
        EXPECT_TRUE(happens_with(0.5, kept.slice(axis, lag).eq(kept.slice(axis, 0, -lag))))
            << "axis " << axis << ", lag " << lag;
      }
    }
  }
  EXPECT_TRUE(happens_with(0.5, kept[0][1].eq(kept[1][0]), {0, 1}));
  EXPECT_TRUE(happens_with(0.5, kept.eq(recover_dropout_mask(kept.sizes(), 0.5, kSeed + 1))));
}

TEST(Dropout, MaskIgnoresThreadsAndDtype) {
  const at::Tensor kept = recover_dropout_mask({1, 2, 140, 270}, kDropout, kSeed);
  for (const int threads : {1, 2, 3, 7}) {
    const ThreadCount thread_count(threads);
    for (const at::ScalarType dtype : kAllDtypes) {
      EXPECT_TRUE(dropped_weights(kept.sizes(), dtype).ne(0).equal(kept))
          << dtype << " with " << threads << " threads";
    }
  }
}

TEST(Dropout, MaskIgnoresTheSizesOfTheCall) {
  const at::Tensor whole = dropped_weights({3, 4, 60, 300}).ne(0);
  for (const Sizes& sizes : {Sizes{1, 1, 1, 1}, Sizes{3, 2, 2, 300}, Sizes{2, 3, 49, 97}}) {
    EXPECT_TRUE(dropped_weights(sizes).ne(0).equal(whole.as_strided(sizes, whole.strides())))
        << at::IntArrayRef(sizes);
  }
}

TEST(Dropout, EachCallDrawsANewMask) {
  const Call call = make_call({.dropout_p = 0.5});
  const at::Tensor first = run_operator(call).output;
  EXPECT_FALSE(attention(call.query, call.key, call.value, call.options).equal(first));
}

TEST(Dropout, OnlyAPositiveRateAdvancesTheGenerator) {
  const auto advances_generator = [](double dropout_p) {
    const Call call = make_call({.dropout_p = dropout_p});
    const at::Tensor before = at::detail::getDefaultCPUGenerator().get_state();
    attention(call.query, call.key, call.value, call.options);
    return !at::detail::getDefaultCPUGenerator().get_state().equal(before);
  };
  EXPECT_FALSE(advances_generator(0));
  EXPECT_TRUE(advances_generator(0.5));
}

}  // namespace
}  // namespace attnops::test

// Runs first on a new GPU: if it fails, the fault is in the primitives and not in attention.
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <cmath>
#include <utility>
#include <vector>

#include "cuda/primitives_kernel.h"
#include "ops/common/cuda/call.h"
#include "support/device.h"

namespace attnops::test {
namespace {

TEST(Primitives, GiveWhatTheirNamesSay) {
  for (const at::ScalarType dtype : {at::kBFloat16, at::kHalf}) {
    // Multiples of 1/32, whose products and sums are exact.
    const auto matrix = [](int64_t step) {
      return at::arange(256, at::kFloat).mul(step).remainder(251).sub(125).div(32).view({16, 16});
    };
    const at::Tensor a = matrix(37);
    const at::Tensor b = matrix(53);
    const at::Tensor a_there = a.to(tested_device, dtype);
    const at::Tensor b_there = b.to(tested_device, dtype);
    const at::Tensor there = a_there.new_zeros({4, 16, 16}, at::kFloat);
    const auto call = ops::start_cuda_call(there);
    if (call->limits.capability < 80) {
      GTEST_SKIP() << "This GPU has no mma.m16n8k16";
    }
    auto* out = there.mutable_data_ptr<float>();
    run_primitives(*call, {dtype == at::kHalf ? core::DType::Float16 : core::DType::BFloat16,
                           static_cast<const std::byte*>(a_there.const_data_ptr()),
                           static_cast<const std::byte*>(b_there.const_data_ptr()), out, out + 256,
                           out + 512, out + 768});
    const at::Tensor results = there.cpu();
    EXPECT_TRUE(results[0].equal(a.matmul(b)));
    EXPECT_TRUE(results[2].equal(a.matmul(b)));
    b[15].zero_();
    EXPECT_TRUE(results[1].equal(a.matmul(b.t())));
    EXPECT_TRUE(results[3][0].allclose(a[0].exp2(), 0x1p-21, 0));
    EXPECT_TRUE(results[3][1].allclose(a[0].tanh(), 0x1p-10, 0));
    EXPECT_TRUE(results[3][2].equal(a[0].mul(1.25).to(dtype).to(at::kFloat)));
    EXPECT_TRUE(results[3][3].allclose(a[0].reciprocal(), 0x1p-22, 0));
    EXPECT_TRUE(results[3][4].eq(1).all().item<bool>());
    EXPECT_TRUE(results[3][5].equal(a[0] * at::arange(16).remainder(2).eq(0)));
  }
}

/// The emulator adds as an H100 does, by the rule in tests/emulator/tensor_core.h. Each expected
/// value here was worked out by hand from that rule.
class PrimitivesOfSums : public testing::Test {
 protected:
  using Products = std::vector<std::pair<float, float>>;
  static constexpr core::DType kBFloat16 = core::DType::BFloat16;
  static constexpr core::DType kFloat16 = core::DType::Float16;
  static constexpr core::DType kTf32 = core::DType::Float32;

  void SetUp() override {
    if (result_.is_cuda() && ops::start_cuda_call(result_)->limits.capability != 90) {
      GTEST_SKIP() << "The tensor cores of other GPUs than sm_90 keep other bits";
    }
  }

  float sum(core::DType dtype, float before, const Products& products) const {
    SumJob job{dtype, {}, {}, before, result_.mutable_data_ptr<float>()};
    for (size_t k = 0; k < products.size(); ++k) {
      job.a[k] = products[k].first;
      job.b[k] = products[k].second;
    }
    run_sum(*ops::start_cuda_call(result_), job);
    return result_.item<float>();
  }

 private:
  const at::Tensor result_ = at::zeros({1}, at::device(tested_device).dtype(at::kFloat));
};

TEST_F(PrimitivesOfSums, CutTheTotalTowardsZero) {
  for (const core::DType dtype : {kBFloat16, kFloat16, kTf32}) {
    // Three quarters of the last place.
    EXPECT_EQ(sum(dtype, 1, {{0x3p-13F, 0x1p-12F}}), 1);
    EXPECT_EQ(sum(dtype, -1, {{-0x3p-13F, 0x1p-12F}}), -1);
    EXPECT_EQ(sum(dtype, 1, {{-0x1p-13F, 0x1p-12F}}), 1 - 0x1p-24F);
  }
}

TEST_F(PrimitivesOfSums, CutEachTermTo25BitsBelowTheLargest) {
  for (const core::DType dtype : {kBFloat16, kFloat16, kTf32}) {
    EXPECT_EQ(sum(dtype, 1, Products(8, {0x1p-13F, 0x1p-12F})), 1 + 0x1p-22F);
    EXPECT_EQ(sum(dtype, 1, Products(8, {0x1p-13F, 0x1p-13F})), 1);
    EXPECT_EQ(sum(dtype, 1, Products(8, {-0x1p-13F, 0x1p-13F})), 1);
    EXPECT_EQ(sum(dtype, 0x7p-26F, {{1, 1}, {-1, 1}}), 0x6p-26F);
  }
}

TEST_F(PrimitivesOfSums, GiveAProductTheSumOfItsFactorsExponents) {
  for (const core::DType dtype : {kBFloat16, kFloat16, kTf32}) {
    // The same product, with an exponent of 0 and of 1.
    EXPECT_EQ(sum(dtype, 0x1p-25F, {{1.5F, 1.5F}, {-1.5F, 1.5F}}), 0x1p-25F);
    EXPECT_EQ(sum(dtype, 0x1p-25F, {{2.25F, 1}, {-2.25F, 1}}), 0);
    EXPECT_EQ(sum(dtype, 0x1p-40F, {{0, 0x1p15F}}), 0x1p-40F);
  }
  // The subnormal has the exponent -14, so 2^-39 is the last bit.
  EXPECT_EQ(sum(kFloat16, 0x3p-40F, {{0x1p-24F, 1}}), 0x1p-24F + 0x1p-39F);
}

TEST_F(PrimitivesOfSums, AddSixteenProductsAtOnce) {
  for (const core::DType dtype : {kBFloat16, kFloat16}) {
    Products products(16, {0x1p-13F, 0x1p-13F});
    products[14] = {1, 1};
    products[15] = {-1, 1};
    EXPECT_EQ(sum(dtype, 0, products), 0);
    // The total is more than 2^31 of the last kept bit.
    constexpr float kNearlyTwo = 2 - 0x1p-7F;
    EXPECT_EQ(sum(dtype, 1.5F, Products(16, {kNearlyTwo, kNearlyTwo})), 65 + 0x1p-10F);
  }
}

TEST_F(PrimitivesOfSums, KeepTheRuleAtTheEndsOfTheRange) {
  for (const core::DType dtype : {kBFloat16, kTf32}) {
    EXPECT_EQ(
        sum(dtype, 0x7p-136F, {{0x1p-55F, 0x1p-55F}, {-0x1p-55F, 0x1p-55F}, {0x1p-60F, 0x1p-60F}}),
        0x1p-120F + 0x6p-136F);
    EXPECT_EQ(sum(dtype, 0x7p100F, {{0x1p63F, 0x1p63F}, {-0x1p63F, 0x1p63F}}), 0x6p100F);
    EXPECT_EQ(sum(dtype, 1, {{INFINITY, -1}}), -INFINITY);
    EXPECT_TRUE(std::isnan(sum(dtype, 1, {{INFINITY, 0}})));
  }
}

}  // namespace
}  // namespace attnops::test

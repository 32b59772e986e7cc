// Runs first on a new GPU: if it fails, the fault is in the primitives and not in attention.
#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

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
  }
}

}  // namespace
}  // namespace attnops::test

// The switch from C++. test_python.py has what it takes and passes on.
#include "attnops/activation.h"

#include <ATen/Context.h>
#include <ATen/ops/allclose.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

namespace attnops {
namespace {

// These names are public, and so frozen.
static_assert(std::is_same_v<decltype(ActivationCounts::taken), int64_t>);
static_assert(std::is_same_v<decltype(ActivationCounts::passed), std::map<std::string, int64_t>>);
static_assert(Devices::kCpu != Devices::kCpuAndCuda);

bool switch_is_on() {
  activation_counts(/*reset=*/true);
  const at::Tensor x = at::randn({1, 2, 3, 4});
  at::scaled_dot_product_attention(x, x, x);
  return activation_counts().taken == 1;
}

TEST(Activation, NestsAndIsOffUnlessAskedFor) {
  EXPECT_FALSE(switch_is_on());
  activate();
  {
    const Activated scope(Devices::kCpu);
    deactivate();
    deactivate();
    EXPECT_TRUE(switch_is_on());
    activate(Devices::kCpu);
  }
  EXPECT_TRUE(switch_is_on());
  deactivate();
  EXPECT_FALSE(switch_is_on());
}

TEST(Activation, MayMoveWhileAnotherThreadAttends) {
  const at::Tensor x = at::randn({1, 2, 3, 4}).requires_grad_();
  const at::Tensor expected = at::scaled_dot_product_attention(x, x, x);
  std::atomic<bool> is_done = false;
  std::thread mover([&] {
    while (!is_done) {
      const Activated scope;
    }
  });
  int64_t faults = 0;
  for (int call = 0; call < 20000; ++call) {
    const at::Tensor out = at::scaled_dot_product_attention(x, x, x);
    faults += out.requires_grad() && at::allclose(out, expected, 1e-4, 1e-5) ? 0 : 1;
  }
  is_done = true;
  mover.join();
  EXPECT_EQ(faults, 0);
}

}  // namespace
}  // namespace attnops

// The emulator catches the mistakes that it is there for, and passes their corrections.
#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

#include <set>
#include <string>

#include "emulator/small_kernel.h"

namespace attnops::test {
namespace {

using namespace cuda;

constexpr Shared<float> kFloats{0};

/// Empty if there is none.
std::string fault_in(const std::function<void(int64_t)>& body, int64_t blocks = 1) {
  try {
    run_small_kernel(64, body, blocks);
  } catch (const emulator::Fault& fault) {
    return fault.what();
  }
  return "";
}

void expect_fault(const char* kind, const std::function<void(int64_t)>& body, int64_t blocks = 1) {
  const std::string fault = fault_in(body, blocks);
  EXPECT_NE(fault.find(kind), std::string::npos) << "expected " << kind << ", got: " << fault;
}

class Strictness : public testing::Test {
 protected:
  const at::Tensor tensor_ = at::arange(256, at::kFloat);
  float* const data_ = tensor_.mutable_data_ptr<float>();
};

TEST_F(Strictness, CatchesEachMissingBarrier) {
  const auto exchange_without = [](int skipped) {
    return [skipped](int64_t) {
      kFloats.store(thread_index(), static_cast<float>(thread_index()));
      if (skipped != 1) {
        sync_block();
      }
      const float other = kFloats[63 - thread_index()];
      if (skipped != 2) {
        sync_block();
      }
      kFloats.store(thread_index(), other);
    };
  };
  EXPECT_EQ(fault_in(exchange_without(0)), "");
  expect_fault("missing barrier", exchange_without(1));
  expect_fault("missing barrier", exchange_without(2));
}

TEST_F(Strictness, CatchesAMissingWait) {
  const auto copy = [&](bool waits, bool syncs) {
    return [=, this](int64_t) {
      copy_async(16 * thread_index(), data_ + 4 * thread_index(), true);
      if (waits) {
        wait_for_copies();
      }
      if (syncs) {
        sync_block();
      }
      const float last = kFloats[255];
      EXPECT_EQ(last, 255);
    };
  };
  EXPECT_EQ(fault_in(copy(true, true)), "");
  expect_fault("missing wait", copy(false, true));
  expect_fault("missing barrier", [&](int64_t) {
    copy_async(16 * thread_index(), data_, true);
    wait_for_copies();
    kFloats[0];
  });
  expect_fault("missing wait", [&](int64_t) { copy_async(16 * thread_index(), data_, true); });
}

TEST_F(Strictness, CatchesStrayAndMisalignedAccesses) {
  EXPECT_EQ(fault_in([&](int64_t) { load_global<float>(data_ + 255); }), "");
  expect_fault("stray", [&](int64_t) { load_global<float>(data_ + 256); });
  expect_fault("stray", [&](int64_t) { store_global(data_ - 1, 0.0F); });
  expect_fault("stray", [](int64_t) { kFloats[256]; });
  expect_fault("misaligned", [&](int64_t) { copy_async(0, data_ + 1, true); });
  expect_fault("misaligned", [](int64_t) { load_shared<Quad<float>>(8); });
}

TEST_F(Strictness, CatchesDivergence) {
  expect_fault("divergence", [](int64_t) {
    if (warp_index() == 0) {
      sync_block();
    }
  });
  expect_fault("divergence", [](int64_t) {
    if (lane_index() < 16) {
      shuffle_xor(1.0F, 1);
    }
  });
}

TEST_F(Strictness, CatchesBlocksThatShareAnAddress) {
  const auto add = [&](int64_t) { add_to_global(data_ + thread_index(), 1.0F); };
  EXPECT_EQ(fault_in(add, 1), "");
  expect_fault("race", add, 2);
}

TEST_F(Strictness, SharedMemoryStartsAsNan) {
  run_small_kernel(32, [](int64_t) { EXPECT_TRUE(std::isnan(kFloats[thread_index()])); });
}

TEST_F(Strictness, TheOrderOfWarpsVaries) {
  std::set<int> last_warps;
  for (int run = 0; run < 40; ++run) {
    int last = 0;
    run_small_kernel(64, [&](int64_t) { last = warp_index(); });
    last_warps.insert(last);
  }
  EXPECT_EQ(last_warps.size(), 2);
}

TEST_F(Strictness, CountsBankConflicts) {
  const auto conflicts_at = [&](int pitch) {
    emulator::counts = {};
    run_small_kernel(32, [&](int64_t) {
      if (lane_index() < 8) {
        copy_async(lane_index() * pitch, data_, true);
      }
      wait_for_copies();
      sync_block();
      uint32_t matrices[4];
      load_matrices<false>(matrices, lane_index() % 8 * pitch);
    });
    return emulator::counts.bank_conflicts;
  };
  EXPECT_EQ(conflicts_at(16), 0);
  EXPECT_EQ(conflicts_at(128), 5 * 7);
}

}  // namespace
}  // namespace attnops::test

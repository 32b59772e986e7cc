#include <gtest/gtest.h>
#include <torch/version.h>

#include <string>

#include "attnops/attention.h"
#include "cpu/paths.h"
#include "cpu/x86_features.h"
#include "operators/back_end.h"
#include "support/reference.h"

namespace attnops::test {
namespace {

std::string path_in_use() {
  const std::string label = "CPU path: ";
  const std::string info = build_info();
  const size_t start = info.find(label) + label.size();
  return info.substr(start, info.find('\n', start) - start);
}

/// Gives the other tests their path back.
class CpuPath : public testing::Test {
 protected:
  void TearDown() override { ASSERT_TRUE(cpu::use_path(original_)); }

 private:
  std::string original_ = path_in_use();
};

TEST_F(CpuPath, PortableIsAlwaysThere) {
  ASSERT_TRUE(cpu::use_path("portable"));
  EXPECT_EQ(path_in_use(), "portable");
}

TEST_F(CpuPath, AnUnknownNameChangesNothing) {
  const std::string before = path_in_use();
  EXPECT_FALSE(cpu::use_path("abacus"));
  EXPECT_EQ(path_in_use(), before);
}

// In other dtypes, the accuracy tests hold each path to the mask that it gives in float64.
TEST_F(CpuPath, DropsTheSameWeightsAsThePortableOne) {
  if (path_in_use() == "portable" || tests_cuda_kernels()) {
    GTEST_SKIP() << "No other CPU path is in use";
  }
  const at::Tensor kept = recover_dropout_mask({2, 3, 55, 270}, 0.3, 1);
  ASSERT_TRUE(cpu::use_path("portable"));
  EXPECT_TRUE(recover_dropout_mask(kept.sizes(), 0.3, 1).equal(kept));
}

TEST(X86Features, FollowTheBitsWhoeverMadeTheCpu) {
  constexpr cpu::X86Features kZen1{0x7ED8320B, 0x209C01A9, 0, 0x7};  // as Hygon's are
  EXPECT_TRUE(kZen1.has_avx2());
  EXPECT_FALSE(kZen1.has_avx512());

  cpu::X86Features without_f16c = kZen1;
  without_f16c.leaf1_ecx &= ~(1U << 29);
  EXPECT_FALSE(without_f16c.has_avx2());

  cpu::X86Features wide{kZen1.leaf1_ecx, kZen1.leaf7_ebx | 0xC0030000, 0x20, 0xE7};
  EXPECT_TRUE(wide.has_avx512_bf16());
  wide.saved_registers = 0x7;
  EXPECT_FALSE(wide.has_avx512());
}

// oneDNN ranks AVX10.2 above AMX, so its word alone would claim tiles that such a CPU lacks.
TEST(X86Features, HaveAmxOnlyWithItsOwnBitsAndRegisters) {
  constexpr cpu::X86Features kWithAmx{0x7ED8320B, 0xE09F01A9, 0x20, 0x600E7, 0x03400000};
  EXPECT_TRUE(kWithAmx.has_amx_bf16());

  cpu::X86Features avx10 = kWithAmx;
  avx10.leaf7_edx = 0;
  EXPECT_TRUE(avx10.has_avx512_bf16());
  EXPECT_FALSE(avx10.has_amx_bf16());

  cpu::X86Features on_an_old_system = kWithAmx;
  on_an_old_system.saved_registers = 0xE7;
  EXPECT_FALSE(on_an_old_system.has_amx_bf16());
}

TEST(BuildInfo, NamesTheVersionsAndBackEnds) {
  const std::string info = build_info();
  for (const char* line :
       {"attnops " ATTNOPS_PROJECT_VERSION, "LibTorch " TORCH_VERSION, "CUDA architectures: "}) {
    EXPECT_NE(info.find(line), std::string::npos) << line << " is not in:\n" << info;
  }
}

}  // namespace
}  // namespace attnops::test

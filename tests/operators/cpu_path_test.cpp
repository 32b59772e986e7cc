#include <gtest/gtest.h>
#include <torch/version.h>

#include <string>

#include "attnops/attention.h"
#include "cpu/paths.h"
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
  if (path_in_use() == "portable") {
    GTEST_SKIP() << "The portable path is the one in use";
  }
  const at::Tensor kept = recover_dropout_mask({2, 3, 55, 270}, 0.3, 1);
  ASSERT_TRUE(cpu::use_path("portable"));
  EXPECT_TRUE(recover_dropout_mask(kept.sizes(), 0.3, 1).equal(kept));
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

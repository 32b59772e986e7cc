// The threads asked for really share the work. They would not if the library ran its loops
// serially, or brought an OpenMP runtime of its own. Needs OMP_WAIT_POLICY=passive, so that a
// thread that waits uses no CPU time.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <sstream>
#include <string>
#include <tuple>

#include "support/evaluate.h"

namespace attnops::test {
namespace {

constexpr const char* kThreadFolder = "/proc/self/task";

/// The CPU time of each thread so far, in clock ticks.
std::map<std::string, int64_t> ticks_by_thread() {
  constexpr int kFieldsBeforeUserTime = 11;
  std::map<std::string, int64_t> ticks;
  for (const auto& thread : std::filesystem::directory_iterator(kThreadFolder)) {
    std::string line;
    std::getline(std::ifstream(thread.path() / "stat"), line);
    std::istringstream fields(line.substr(line.rfind(')') + 1));
    for (int i = 0; i < kFieldsBeforeUserTime; ++i) {
      fields >> line;
    }
    fields >> ticks[thread.path().filename()];
  }
  return ticks;
}

/// Repeats `work` until the ticks are enough to count, and returns how many threads did over a
/// third of an even share among `threads`. Shares of CPU time do not depend on the machine's load.
int64_t count_busy_threads(int threads, const std::function<void()>& work) {
  const ThreadCount thread_count(threads);
  work();
  std::map<std::string, int64_t> before = ticks_by_thread();
  std::map<std::string, int64_t> spent;
  int64_t total = 0;
  while (total < int64_t{25} * threads) {
    work();
    spent = ticks_by_thread();
    total = 0;
    for (auto& [thread, ticks] : spent) {
      ticks -= before[thread];
      total += ticks;
    }
  }
  return std::ranges::count_if(
      spent, [&](const auto& entry) { return entry.second * 3 * threads > total; });
}

class Threads : public testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    const char* policy = std::getenv("OMP_WAIT_POLICY");
    if (!std::filesystem::exists(kThreadFolder) || policy == nullptr ||
        std::string(policy) != "passive") {
      GTEST_SKIP() << "Needs " << kThreadFolder << " and OMP_WAIT_POLICY=passive";
    }
  }
};

TEST_P(Threads, ShareTheForwardPass) {
  const Call call = make_call(GetParam());
  for (const int threads : {1, 3}) {
    EXPECT_EQ(count_busy_threads(threads, [&] { run_operator(call); }), threads);
  }
}

TEST_P(Threads, ShareTheBackwardPass) {
  Call call = make_call(GetParam());
  for (const auto& input : differentiated_inputs(call)) {
    input.second->requires_grad_();
  }
  const at::Tensor output = run_operator(call).output;
  const auto backward = [&] { output.backward(call.grad_output, /*retain_graph=*/true); };
  EXPECT_EQ(count_busy_threads(3, backward), 3);
}

const Sizes kUneven{8, 2000, 30, 1, 64};

INSTANTIATE_TEST_SUITE_P(
    , Threads,
    testing::Values(
        Case{.name = "many_heads", .query_axes = {3, 4}, .queries = 512, .keys = 512, .dim = 64},
        Case{.name = "one_head", .query_axes = {1, 1}, .queries = 2048, .keys = 2048, .dim = 64},
        Case{.name = "decode", .query_axes = {1, 1}, .queries = 8, .keys = 65536, .dim = 64},
        Case{.name = "packed_uneven",
             .op = Operator::packed,
             .query_axes = {1},
             .dim = 64,
             .query_lengths = kUneven,
             .key_lengths = kUneven}),
    CaseName());

}  // namespace
}  // namespace attnops::test

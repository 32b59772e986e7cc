#include "cpu/weight_memory.h"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

namespace attnops::cpu {
namespace {

TEST(WeightMemory, PiecesStayApartAndOutliveTheirThreadAndTheirNeighbours) {
  constexpr int64_t kMiB = int64_t{1} << 20;
  // From the heap, within a mapping, past its end, and larger than one.
  const std::vector<int64_t> sizes{1,         65535,     65536, 70001, 40 * kMiB + 1,
                                   40 * kMiB, 65 * kMiB, 99999};
  std::vector<WeightMemory> pieces;
  std::thread([&] {
    for (const int64_t size : sizes) {
      pieces.push_back(allocate_weight_memory(size));
      pieces.back().get()[0] = pieces.back().get()[size - 1] =
          static_cast<std::byte>(pieces.size());
    }
  }).join();
  for (size_t n = 0; n < pieces.size(); ++n) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(pieces[n].get()) % 64, 0U);
    EXPECT_EQ(pieces[n].get()[0], static_cast<std::byte>(n + 1));
    EXPECT_EQ(pieces[n].get()[sizes[n] - 1], static_cast<std::byte>(n + 1));
    pieces[n].reset();
  }
}

}  // namespace
}  // namespace attnops::cpu

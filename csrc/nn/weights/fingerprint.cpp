// Each block gets the NH hash of UMAC: the sum of the products of pairs of words, to each of which
// a random key has been added. std::hash would take three times as long.
#include "nn/weights/fingerprint.h"

#include <ATen/Parallel.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <random>

#include "core/range.h"

namespace attnops::nn::detail {
namespace {

constexpr int64_t kBlockWords = 1024;
using BlockKeys = std::array<uint32_t, kBlockWords>;

uint64_t hash_of_block(const float* words, const BlockKeys& keys) {
  uint64_t sum = 0;
  for (int64_t n = 0; n < kBlockWords; n += 2) {
    sum += uint64_t{std::bit_cast<uint32_t>(words[n]) + keys[n]} *
           (std::bit_cast<uint32_t>(words[n + 1]) + keys[n + 1]);
  }
  return sum;
}

}  // namespace

uint64_t fingerprint(const at::Tensor& values) {
  static const BlockKeys keys = [] {
    BlockKeys drawn;
    std::ranges::generate(drawn, std::mt19937(std::random_device()()));
    return drawn;
  }();
  const auto* words = values.const_data_ptr<float>();
  const int64_t count = values.numel();
  const auto hash_blocks = [&](int64_t begin, int64_t end, uint64_t sum) {
    for (int64_t block = begin; block < end; ++block) {
      const float* first = words + block * kBlockWords;
      uint64_t hash = 0;
      if (words + count - first >= kBlockWords) {
        hash = hash_of_block(first, keys);
      } else {
        std::array<float, kBlockWords> padded{};
        std::copy(first, words + count, padded.begin());
        hash = hash_of_block(padded.data(), keys);
      }
      sum += c10::twang_mix64(hash ^ c10::twang_mix64(block));
    }
    return sum;
  };
  return at::parallel_reduce(0, core::ceil_div(count, kBlockWords), /*grain_size=*/32, uint64_t{0},
                             hash_blocks, std::plus());
}

}  // namespace attnops::nn::detail

// Each block gets the NH hash of UMAC: the sum of the products of pairs of words, to each of which
// a random key has been added. std::hash would take three times as long.
#include "nn/weights/fingerprint.h"

#include <c10/util/hash.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <random>

#include "cpu/aten_runtime.h"
#include "cpu/execute.h"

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
  const int64_t blocks = core::ceil_div(count, kBlockWords);
  const int64_t threads = core::clamp(core::ceil_div(blocks, 32), 1, cpu::available_threads());
  std::atomic<uint64_t> total = 0;
  cpu::share_out(blocks, threads, [&](core::Range some) {
    uint64_t sum = 0;
    for (int64_t block = some.begin; block < some.end; ++block) {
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
    total += sum;
  });
  return total;
}

}  // namespace attnops::nn::detail

#pragma once

#include <cstdint>

#include "core/host_device.h"

// The dropout mask, a function of (seed, batch, head, query, key) alone.
//
// Each weight gets 16 random bits from Philox4x32-7 (Salmon et al., "Parallel random numbers: as
// easy as 1, 2, 3", SC 2011), keyed by the seed. A run of 32 keys takes 4 counters, and key
// 8 * word + 2 * counter + half of the run reads that half of that word of that counter's output.
// So a vector of 4 counters yields 8 consecutive keys per word.
namespace attnops::core {

constexpr int kDropoutRun = 32;
constexpr int kCountersPerRun = 4;

/// A weight is kept when its 16 bits are at least this.
ATTNOPS_HOST_DEVICE int32_t dropout_threshold(double p) {
  return static_cast<int32_t>(p * 65536 + 0.5);  // NOLINT(bugprone-incorrect-roundings): p >= 0
}

/// What a kept weight is multiplied by.
ATTNOPS_HOST_DEVICE double dropout_gain(double p) {
  return p < 1 ? 1 / (1 - p) : 0;
}

struct ScalarProduct {
  ATTNOPS_HOST_DEVICE uint64_t operator()(uint64_t word, uint32_t factor) const {
    return (word & UINT32_MAX) * factor;
  }
};

/// Turns a counter into random words. Word is uint64_t or a vector of them, of which only the low
/// 32 bits count, coming in and going out. `product` multiplies those into 64 bits.
template <class Word, class Product>
ATTNOPS_HOST_DEVICE void philox(Word (&words)[4], uint64_t seed, Product product) {
  auto key0 = static_cast<uint32_t>(seed);
  auto key1 = static_cast<uint32_t>(seed >> 32);
  for (int round = 0; round < 7; ++round) {
    const Word product0 = product(words[0], 0xD2511F53U);
    const Word product1 = product(words[2], 0xCD9E8D57U);
    words[0] = (product1 >> 32) ^ (words[1] ^ key0);
    words[1] = product1;
    words[2] = (product0 >> 32) ^ (words[3] ^ key1);
    words[3] = product0;
    key0 += 0x9E3779B9U;
    key1 += 0xBB67AE85U;
  }
}

/// The last three words of the counter. The first numbers the counters along the keys.
struct DropoutRow {
  uint64_t query, head, batch;
};

/// Calls visit(n, random bits) for each key 32 * run + n of a run.
template <class Visit>
ATTNOPS_HOST_DEVICE void for_each_draw(uint64_t seed, const DropoutRow& row, uint64_t run,
                                       const Visit& visit) {
  for (int counter = 0; counter < kCountersPerRun; ++counter) {
    uint64_t words[4] = {run * kCountersPerRun + counter, row.query, row.head, row.batch};
    philox(words, seed, ScalarProduct{});
    for (int word = 0; word < 4; ++word) {
      visit(8 * word + 2 * counter, static_cast<uint16_t>(words[word]));
      visit(8 * word + 2 * counter + 1, static_cast<uint16_t>(words[word] >> 16));
    }
  }
}

/// Bit n says whether key 32 * run + n is kept.
ATTNOPS_HOST_DEVICE uint32_t kept_keys(uint64_t seed, const DropoutRow& row, uint64_t run,
                                       int32_t threshold) {
  uint32_t kept = 0;
  for_each_draw(seed, row, run,
                [&](int n, int32_t bits) { kept |= bits >= threshold ? 1U << n : 0; });
  return kept;
}

}  // namespace attnops::core

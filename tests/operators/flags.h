#pragma once

#include <cstdint>

namespace attnops::test {

/// The seeds that the property test draws its cases from: --first_seed=N and --seed_count=N.
struct SeedRange {
  uint64_t first = 0;
  uint64_t count = 1000;
};

inline SeedRange seed_range;

}  // namespace attnops::test

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace attnops::cpu {

struct ReleaseWeightMemory {
  int64_t bytes = 0;

  void operator()(std::byte* memory) const;
};

using WeightMemory = std::unique_ptr<std::byte, ReleaseWeightMemory>;

/// For a packed matrix. It starts on a cache line.
WeightMemory allocate_weight_memory(int64_t bytes);

}  // namespace attnops::cpu

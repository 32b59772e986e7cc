#pragma once

#include "cpu/kernels/engines/micro_kernel.h"
#include "cpu/linear_problem.h"

// A PackedMatrix is a run of strips, each for kStripWidth outputs. A strip has a row for each
// input.
namespace attnops::cpu::ATTNOPS_ISA {

constexpr int64_t kFloatLanes = kLanes<float>;
constexpr int64_t kStripWidth = kTileVectors * kFloatLanes;
/// This many rows of a strip, a slab, stay in L1. The matrix ends with a spare slab to fetch.
constexpr int64_t kSlabDepth = 128;

/// Where a column lies in its row. Two vectors of bfloat16 alternate, so one operation widens each.
template <class Element>
constexpr int64_t place_in_row(int64_t column) {
  const int64_t in_pair = column % (2 * kFloatLanes);
  return std::is_same_v<Element, BFloat16>
             ? column - in_pair + in_pair % kFloatLanes * 2 + in_pair / kFloatLanes
             : column;
}

template <class Element>
ATTNOPS_INLINE Vec<float> load_from_row(const Element* row, int vector) {
  if constexpr (std::is_same_v<Element, BFloat16>) {
    Words pairs;
    std::memcpy(&pairs, row + vector / 2 * 2 * kFloatLanes, sizeof pairs);
    return std::bit_cast<Vec<float>>(vector % 2 == 0 ? pairs << 16 : pairs & 0xFFFF0000U);
  } else {
    return load_as<float>(row + vector * kFloatLanes);
  }
}

/// The first `count` lanes, and zeros.
ATTNOPS_INLINE Vec<float> load_up_to(const float* source, int64_t count) {
  if (count >= kFloatLanes) {
    return load(source);
  }
  Vec<float> value{};
  std::memcpy(&value, source, count * sizeof(float));
  return value;
}

ATTNOPS_INLINE void store_up_to(float* target, Vec<float> value, int64_t count) {
  if (count >= kFloatLanes) {
    store(target, value);
  } else {
    std::memcpy(target, &value, count * sizeof(float));
  }
}

}  // namespace attnops::cpu::ATTNOPS_ISA

#pragma once

#include <array>
#include <cstdint>

#include "core/view.h"

// The instructions that a whole warp runs together. Each takes its 32 lanes' operands.
namespace attnops::emulator {

struct Shuffle {
  uint64_t given;
  int mask;
  uint64_t taken;
};

struct MatrixLoad {
  uint32_t row_offset;
  bool is_transposed;
  std::array<uint32_t, 4> matrices;
};

struct Mma {
  core::DType element;
  std::array<uint32_t, 4> a;
  std::array<uint32_t, 2> b;
  std::array<float, 4> c;
};

void run_shuffle(void* const* lanes);
void run_matrix_load(void* const* lanes);
void run_mma(void* const* lanes);

float to_float(uint16_t bits, core::DType dtype);
uint16_t from_float(float value, core::DType dtype);

}  // namespace attnops::emulator

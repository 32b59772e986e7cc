#include "emulator/warp_operations.h"

#include <c10/util/BFloat16.h>
#include <immintrin.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "emulator/memory.h"

namespace attnops::emulator {
namespace {

/// The hardware's order of summation is not documented. This takes the depth in order. It is not
/// inlined, so that it stays between its caller's changes of the rounding mode.
[[gnu::noinline]] void multiply(void* const* lanes, const float (&a)[16][16],
                                const float (&b)[16][8], int depth) {
  float c[16][8];
  const auto for_each_sum = [&](const auto& visit) {
    for (int lane = 0; lane < 32; ++lane) {
      for (int part = 0; part < 4; ++part) {
        visit(static_cast<Mma*>(lanes[lane])->c[part],
              c[lane / 4 + part / 2 * 8][lane % 4 * 2 + part % 2]);
      }
    }
  };
  for_each_sum([](float held, float& sum) { sum = held; });
  for (int k = 0; k < depth; ++k) {
    for (int row = 0; row < 16; ++row) {
      _mm256_storeu_ps(c[row], _mm256_fmadd_ps(_mm256_set1_ps(a[row][k]), _mm256_loadu_ps(b[k]),
                                               _mm256_loadu_ps(c[row])));
    }
  }
  for_each_sum([](float& held, float sum) { held = sum; });
  ++counts.mmas;
}

}  // namespace

float to_float(uint16_t bits, core::DType dtype) {
  return dtype == core::DType::BFloat16 ? std::bit_cast<float>(uint32_t{bits} << 16)
                                        : _cvtsh_ss(bits);
}

uint16_t from_float(float value, core::DType dtype) {
  return dtype == core::DType::BFloat16 ? c10::BFloat16(value).x
                                        : _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT);
}

void run_shuffle(void* const* lanes) {
  for (int lane = 0; lane < 32; ++lane) {
    auto& own = *static_cast<Shuffle*>(lanes[lane]);
    own.taken = static_cast<Shuffle*>(lanes[lane ^ own.mask])->given;
  }
}

void run_matrix_load(void* const* lanes) {
  const auto operands = [&](int lane) -> MatrixLoad& {
    return *static_cast<MatrixLoad*>(lanes[lane]);
  };
  for (int matrix = 0; matrix < 4; ++matrix) {
    uint16_t elements[8][8];
    std::array<uint32_t, 8> offsets{};
    for (int row = 0; row < 8; ++row) {
      offsets[row] = operands(8 * matrix + row).row_offset;
      std::memcpy(elements[row], shared_memory.read(offsets[row], 16, 16, SharedMemory::kWholeWarp),
                  16);
    }
    SharedMemory::count_conflicts(offsets);
    for (int lane = 0; lane < 32; ++lane) {
      const auto element = [&](int column) -> uint32_t {
        return operands(lane).is_transposed ? elements[column][lane / 4]
                                            : elements[lane / 4][column];
      };
      operands(lane).matrices[matrix] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
    }
  }
}

void run_mma(void* const* lanes) {
  float a[16][16];
  float b[16][8];
  for (int lane = 0; lane < 32; ++lane) {
    const auto& own = *static_cast<Mma*>(lanes[lane]);
    const int group = lane / 4;
    for (int half = 0; half < 2; ++half) {
      const int column = lane % 4 * 2 + half;
      const auto element = [&](uint32_t pair) { return to_float(pair >> 16 * half, own.element); };
      for (int part = 0; part < 4; ++part) {
        a[group + part % 2 * 8][column + part / 2 * 8] = element(own.a[part]);
      }
      for (int part = 0; part < 2; ++part) {
        b[column + 8 * part][group] = element(own.b[part]);
      }
    }
  }
  multiply(lanes, a, b, 16);
}

void run_tf32_mma(void* const* lanes) {
  const auto cut = [](uint32_t bits) { return std::bit_cast<float>(bits & 0xFFFFE000U); };
  float a[16][16];
  float b[16][8];
  for (int lane = 0; lane < 32; ++lane) {
    const auto& own = *static_cast<Mma*>(lanes[lane]);
    for (int part = 0; part < 4; ++part) {
      a[lane / 4 + part % 2 * 8][lane % 4 + part / 2 * 4] = cut(own.a[part]);
    }
    for (int part = 0; part < 2; ++part) {
      b[lane % 4 + part * 4][lane / 4] = cut(own.b[part]);
    }
  }
  _MM_SET_ROUNDING_MODE(_MM_ROUND_TOWARD_ZERO);
  multiply(lanes, a, b, 8);
  _MM_SET_ROUNDING_MODE(_MM_ROUND_NEAREST);
}

}  // namespace attnops::emulator

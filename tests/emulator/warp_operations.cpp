#include "emulator/warp_operations.h"

#include <c10/util/BFloat16.h>
#include <immintrin.h>

#include <bit>
#include <cstring>

#include "emulator/memory.h"
#include "emulator/tensor_core.h"

namespace attnops::emulator {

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
  LeftWords a;
  std::array<ColumnWords, 8> b;
  std::array<ColumnSums, 8> c;
  for (int lane = 0; lane < 32; ++lane) {
    const auto& own = *static_cast<Mma*>(lanes[lane]);
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) {
      word_of_lane(a, lane, part) = own.a[part];
      sum_of_lane(c, lane, part) = own.c[part];
    }
    b[lane / 4][lane % 4] = own.b[0];
    b[lane / 4][lane % 4 + 4] = own.b[1];
  }
  add_products(static_cast<Mma*>(lanes[0])->element, a, b, c);
  for (int lane = 0; lane < 32; ++lane) {
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) {
      static_cast<Mma*>(lanes[lane])->c[part] = sum_of_lane(c, lane, part);
    }
  }
  ++counts.mmas;
}

}  // namespace attnops::emulator

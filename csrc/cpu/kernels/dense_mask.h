#pragma once

#include "cpu/kernels/transfer.h"

// Reads rows of attn_mask.
namespace attnops::cpu::ATTNOPS_ISA {

/// Eight bytes of elements that hide their keys: false, or -inf.
inline uint64_t hiding_pattern(core::DType dtype) {
  switch (dtype) {
    case core::DType::Float64:
      return 0xFFF0000000000000;
    case core::DType::Float32:
      return 0xFF800000FF800000;
    case core::DType::BFloat16:
      return 0xFF80FF80FF80FF80;
    case core::DType::Float16:
      return 0xFC00FC00FC00FC00;
    case core::DType::Bool:
      break;
  }
  return 0;
}

template <class Bits>
Range trim_hidden_elements(const Slice& row, Range keys) {
  const uint64_t pattern = hiding_pattern(row.dtype);
  if (row.column_stride == 1) {
    constexpr int64_t kRun = 32 / sizeof(Bits);
    const auto hides_run = [&](int64_t key) {
      uint64_t words[4];
      std::memcpy(words, row.as<Bits>() + key, sizeof words);
      return ((words[0] ^ pattern) | (words[1] ^ pattern) | (words[2] ^ pattern) |
              (words[3] ^ pattern)) == 0;
    };
    while (keys.size() >= kRun && hides_run(keys.begin)) {
      keys.begin += kRun;
    }
    while (keys.size() >= kRun && hides_run(keys.end - kRun)) {
      keys.end -= kRun;
    }
  }
  const auto hides = [&](int64_t key) {
    return row.as<Bits>()[key * row.column_stride] == static_cast<Bits>(pattern);
  };
  while (!keys.empty() && hides(keys.begin)) {
    ++keys.begin;
  }
  while (!keys.empty() && hides(keys.end - 1)) {
    --keys.end;
  }
  return keys;
}

/// `keys` without those at either end that this row of the mask hides.
inline Range trim_hidden(const Slice& row, Range keys) {
  switch (core::size_shift(row.dtype)) {
    case 0:
      return trim_hidden_elements<uint8_t>(row, keys);
    case 1:
      return trim_hidden_elements<uint16_t>(row, keys);
    case 2:
      return trim_hidden_elements<uint32_t>(row, keys);
    default:
      return trim_hidden_elements<uint64_t>(row, keys);
  }
}

/// The row's first `count` elements as numbers to add, in whole vectors.
template <class T>
void read_mask_row(const Slice& row, int64_t count, T* __restrict biases) {
  if (row.dtype != core::DType::Bool) {
    read_rows<T>(row, 1, count, {biases, 0});
    return;
  }
  store(biases + padded<T>(count) - kLanes<T>, Vec<T>{});
  const auto convert = [&](auto stride) {
    const auto* visible = row.as<const uint8_t>();
    for (int64_t key = 0; key < count; ++key) {
      biases[key] = visible[key * stride] != 0 ? T{0} : -kInfinity<T>;
    }
  };
  row.column_stride == 1 ? convert(std::integral_constant<int64_t, 1>())
                         : convert(row.column_stride);
}

/// A panel reads a short stretch of each of many rows, which hardware prefetchers do not foresee.
inline void prefetch_row(const Slice& row, Range keys) {
  if (row.column_stride == 1) {
    for (const std::byte* line = row.from(0, keys.begin).data; line < row.from(0, keys.end).data;
         line += kCacheLine) {
      __builtin_prefetch(line, 0, 2);
    }
  }
}

}  // namespace attnops::cpu::ATTNOPS_ISA

#pragma once

#include "cpu/kernels/vectors/transfer.h"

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
  if (row.column_stride == 0) {
    return keys.empty() || hides(0) ? Range{} : keys;
  }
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

/// -inf replaces the logit, so that it also hides a score of inf.
template <class T>
ATTNOPS_INLINE void add_mask_vector(T* logits, Vec<T> bias) {
  store(logits, bias == -kInfinity<T> ? bias : load(logits) + bias);
}

/// Applies the row's first `count` elements to `logits`. `staging` has room for as many.
template <class T>
ATTNOPS_INLINE void apply_mask_row(const Slice& row, int64_t count, T* __restrict logits,
                                   T* staging) {
  if (row.column_stride == 0) {
    T bias[kLanes<T>];
    if (row.dtype == core::DType::Bool) {
      bias[0] = *row.as<const uint8_t>() != 0 ? 0 : -kInfinity<T>;
    } else {
      read_rows<T>(row, 1, 1, {bias, 0});
    }
    for (int64_t key = 0; bias[0] != 0 && key < count; key += kLanes<T>) {
      add_mask_vector(logits + key, splat(bias[0]));
    }
    return;
  }
  if (row.dtype == core::DType::Bool) {
    const auto hide = [&](auto stride) {
      const uint8_t* __restrict visible = row.as<const uint8_t>();
      for (int64_t key = 0; key < count; ++key) {
        const T logit = logits[key];
        logits[key] = visible[key * stride] != 0 ? logit : -kInfinity<T>;
      }
    };
    row.column_stride == 1 ? hide(std::integral_constant<int64_t, 1>()) : hide(row.column_stride);
    return;
  }
  Slice dense = row;
  if (row.column_stride != 1) {
    read_rows<T>(row, 1, count, {staging, 0});
    dense = Matrix<T>{staging, 0}.slice();
  }
  visit_element<T>(dense.dtype, [&]<class Element>(Element) {
    const Element* biases = dense.as<Element>();
    int64_t key = 0;
    for (; key + kLanes<T> <= count; key += kLanes<T>) {
      add_mask_vector(logits + key, load_as<T>(biases + key));
    }
    if (key < count) {
      add_mask_vector(logits + key, load_first_as<T>(biases + key, count - key));
    }
  });
}

}  // namespace attnops::cpu::ATTNOPS_ISA

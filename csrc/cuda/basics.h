#pragma once

#include <cmath>
#include <type_traits>

#include "core/range.h"
#include "cuda/primitives.h"

// Small helpers over the primitives.
namespace attnops::cuda {

constexpr int kWarpSize = 32;

ATTNOPS_DEVICE int lane_index() {
  return thread_index() % kWarpSize;
}
ATTNOPS_DEVICE int warp_index() {
  return thread_index() / kWarpSize;
}

template <class T>
ATTNOPS_HOST_DEVICE T lesser(T a, T b) {
  return a < b ? a : b;
}

/// Takes the next digit off a mixed-radix number.
ATTNOPS_DEVICE int64_t take_digit(int64_t& number, int64_t radix) {
  const int64_t digit = number % radix;
  number /= radix;
  return digit;
}

// In double, each of these is 50 instructions or more, and a tile has dozens of calls.
ATTNOPS_CALLED double power_of_two(double x) {
  return std::exp2(x);
}
ATTNOPS_CALLED double exponential(double x) {
  return std::exp(x);
}
ATTNOPS_CALLED double precise_tanh(double x) {
  return std::tanh(x);
}

ATTNOPS_DEVICE float exponential(float x) {
  return std::exp(x);
}
ATTNOPS_DEVICE float precise_tanh(float x) {
  return std::tanh(x);
}

ATTNOPS_DEVICE double reciprocal(double x) {
  return 1 / x;
}

template <bool Rough, class T>
ATTNOPS_DEVICE T hyperbolic_tangent(T x) {
  if constexpr (Rough) {
    return rough_tanh(x);
  } else {
    return precise_tanh(x);
  }
}

/// The slope of tanh at x, where it has that value. 1 - tanh^2 would cancel near 1 and -1, so its
/// small factor, 1 - |tanh|, is taken from an exponential.
template <class T>
ATTNOPS_DEVICE T tanh_slope(T x, T tanh) {
  const T larger = 1 + std::fabs(tanh);
  return exponential(-2 * std::fabs(x)) * larger * larger;
}

/// Over groups of Lanes neighbouring lanes. Each lane of a group gets the same bits.
template <int Lanes, class T>
ATTNOPS_DEVICE T sum_across(T value) {
  ATTNOPS_UNROLL
  for (int mask = 1; mask < Lanes; mask *= 2) {
    value += shuffle_xor(value, mask);
  }
  return value;
}

/// Passes over NaN, which the exponentials then carry into the sum.
template <int Lanes, class T>
ATTNOPS_DEVICE T maximum_across(T value) {
  ATTNOPS_UNROLL
  for (int mask = 1; mask < Lanes; mask *= 2) {
    value = std::fmax(value, shuffle_xor(value, mask));
  }
  return value;
}

/// An array in shared memory.
template <class T>
struct Shared {
  uint32_t start;

  ATTNOPS_DEVICE uint32_t offset(int index) const {
    return start + index * static_cast<uint32_t>(sizeof(T));
  }
  ATTNOPS_DEVICE T operator[](int index) const { return load_shared<T>(offset(index)); }
  ATTNOPS_DEVICE void store(int index, const T& value) const { store_shared(offset(index), value); }
};

template <class T>
struct alignas(16) Quad {
  T at[4];
};

/// An element of a tensor whose accumulation type is T.
template <class T>
ATTNOPS_DEVICE T load_element(const std::byte* address, core::DType dtype) {
  if (std::is_same_v<T, double> || dtype == core::DType::Float32) {
    return load_global<T>(address);
  }
  return widen(load_global<uint16_t>(address), dtype);
}

/// For either 16-bit dtype.
ATTNOPS_DEVICE uint32_t pack_as(core::DType dtype, float low, float high) {
  const uint32_t as_bfloat16 = pack<core::DType::BFloat16>(low, high);
  const uint32_t as_float16 = pack<core::DType::Float16>(low, high);
  return dtype == core::DType::BFloat16 ? as_bfloat16 : as_float16;
}

template <class T>
ATTNOPS_DEVICE void store_element(std::byte* address, core::DType dtype, T value) {
  if constexpr (std::is_same_v<T, float>) {
    if (dtype != core::DType::Float32) {
      store_global(address, static_cast<uint16_t>(pack_as(dtype, value, 0)));
      return;
    }
  }
  store_global(address, value);
}

template <class T>
ATTNOPS_DEVICE T load_column(const core::Slice& row, int64_t column) {
  return load_element<T>(row.from(0, column).data, row.dtype);
}

template <class T>
ATTNOPS_DEVICE void store_column(const core::Slice& row, int64_t column, T value) {
  store_element(row.from(0, column).data, row.dtype, value);
}

/// For an address that no other thread touches between two barriers.
template <class T>
ATTNOPS_DEVICE void add_to_global(T* address, T addend) {
  store_global(address, load_global<T>(address) + addend);
}

/// Queues Kernel::run(arguments, block) for each block, in as many grids as that takes.
template <class Kernel, class Arguments>
void launch(const Device& device, int64_t blocks, int shared_bytes, const Arguments& arguments) {
  for (int64_t first = 0; first < blocks; first += device.limits.grid_blocks) {
    launch_grid<Kernel>(device, first, lesser(blocks - first, device.limits.grid_blocks),
                        shared_bytes, arguments);
  }
}

}  // namespace attnops::cuda

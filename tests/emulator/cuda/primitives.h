#pragma once

// Stands in for csrc/cuda/primitives.h, which documents each function.
#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "emulator/memory.h"
#include "emulator/warp_operations.h"

#define ATTNOPS_DEVICE inline
#define ATTNOPS_CALLED inline
#define ATTNOPS_UNROLL

namespace attnops::cuda {

using emulator::Site;

inline int thread_index() {
  return emulator::current_thread;
}

inline void sync_block(const Site& site = Site::current()) {
  emulator::arrive_at_barrier(site);
}

inline bool sync_block_and(bool value, const Site& site = Site::current()) {
  return emulator::arrive_at_barrier(site, value);
}

inline void fail_assertion(const char* text) {
  throw std::runtime_error(text);
}

template <class T>
T shuffle_xor(T value, int mask, const Site& site = Site::current()) {
  emulator::Shuffle operands{0, mask, 0};
  std::memcpy(&operands.given, &value, sizeof value);
  emulator::join_warp(emulator::run_shuffle, &operands, site);
  std::memcpy(&value, &operands.taken, sizeof value);
  return value;
}

template <class T>
T copy_of(const void* address) {
  std::array<std::byte, sizeof(T)> bytes;
  std::memcpy(bytes.data(), address, sizeof(T));
  return std::bit_cast<T>(bytes);
}

template <class T>
T load_global(const void* address) {
  emulator::check_global(address, sizeof(T), alignof(T), false);
  return copy_of<T>(address);
}

template <class T>
T load_input(const void* address, bool is_wanted) {
  return is_wanted ? load_global<T>(address) : 0;
}

template <class T>
void store_global(void* address, const T& value) {
  emulator::check_global(address, sizeof(T), alignof(T), true);
  std::memcpy(address, &value, sizeof(T));
}

template <class T>
T load_shared(uint32_t offset) {
  return copy_of<T>(emulator::shared_memory.read(offset, sizeof(T), alignof(T), thread_index()));
}

template <class T>
void store_shared(uint32_t offset, const T& value) {
  std::memcpy(emulator::shared_memory.write(offset, sizeof(T), alignof(T)), &value, sizeof(T));
}

inline void copy_async(uint32_t offset, const void* source, bool is_real) {
  if (is_real) {
    emulator::check_global(source, 16, 16, false);
  }
  emulator::shared_memory.start_copy(offset, is_real ? source : nullptr);
}

inline void wait_for_copies() {
  emulator::shared_memory.finish_copies();
}

template <bool Transposed>
void load_matrices(uint32_t (&matrices)[4], uint32_t row_offset,
                   const Site& site = Site::current()) {
  emulator::MatrixLoad operands{row_offset, Transposed, {}};
  emulator::join_warp(emulator::run_matrix_load, &operands, site);
  std::ranges::copy(operands.matrices, matrices);
}

template <core::DType Element>
void mma(float& c0, float& c1, float& c2, float& c3, const uint32_t (&a)[4], uint32_t b0,
         uint32_t b1, const Site& site = Site::current()) {
  emulator::Mma operands{Element, std::to_array(a), {b0, b1}, {c0, c1, c2, c3}};
  emulator::join_warp(emulator::run_mma, &operands, site);
  c0 = operands.c[0];
  c1 = operands.c[1];
  c2 = operands.c[2];
  c3 = operands.c[3];
}

inline uint32_t bits_of(float value) {
  return std::bit_cast<uint32_t>(value);
}
inline float float_of(uint32_t bits) {
  return std::bit_cast<float>(bits);
}

template <core::DType Element>
uint32_t pack(float low, float high) {
  return emulator::from_float(low, Element) | uint32_t{emulator::from_float(high, Element)} << 16;
}

inline float widen(uint16_t bits, core::DType dtype) {
  return emulator::to_float(bits, dtype);
}

inline float power_of_two(float x) {
  const float result = std::exp2(x);
  return result < FLT_MIN ? 0 : result;
}

inline float reciprocal(float x) {
  const float result = 1 / x;
  return std::fabs(result) < FLT_MIN ? 0 : result;
}

/// Rounded to 11 bits, which errs as much as the hardware may.
inline float rough_tanh(float x) {
  const auto bits = std::bit_cast<uint32_t>(std::tanh(x));
  return std::isnan(x) ? x : std::bit_cast<float>((bits + 0x1000) & ~0x1FFFU);
}

template <class Kernel, class Arguments>
void launch_grid(const Device& device, int64_t first_block, int64_t blocks, int shared_bytes,
                 const Arguments& arguments) {
  if (Kernel::kNeedsAmpere && device.limits.capability < 80) {
    throw emulator::Fault("a tensor-core kernel on a device before sm_80");
  }
  // The grids of one launch count as one, since a real grid would hold them all.
  if (first_block == 0) {
    emulator::start_launch_in_global_memory();
  }
  emulator::run_grid(blocks, Kernel::kThreads, shared_bytes,
                     [&](int64_t block) { Kernel::run(arguments, first_block + block); });
}

template <class Kernel, class Arguments>
int capability_of() {
  return emulator::settings.limits.capability;
}

inline void zero_async(const Device&, void* memory, int64_t bytes) {
  emulator::start_launch_in_global_memory();
  emulator::check_global(memory, bytes, 1, false);
  std::memset(memory, 0, bytes);
}

}  // namespace attnops::cuda

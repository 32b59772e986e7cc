#pragma once

#include <cstdint>

// GCC's __builtin_cpu_supports finds no feature on a CPU whose maker it does not know, such as
// Hygon. These bits mean the same on every x86 CPU.
namespace attnops::cpu {

struct X86Features {
  // What the CPUID and XGETBV instructions return.
  uint32_t leaf1_ecx = 0;
  uint32_t leaf7_ebx = 0;
  uint32_t leaf7_1_eax = 0;
  uint32_t saved_registers = 0;  // by the operating system
  uint32_t leaf7_edx = 0;
  uint32_t leaf7_ecx = 0;

  /// With FMA and F16C.
  constexpr bool has_avx2() const {
    constexpr uint32_t kFmaAvxF16c = 1U << 12 | 1U << 28 | 1U << 29;
    constexpr uint32_t kAvx2 = 1U << 5;
    constexpr uint32_t kXmmYmm = 0x6;
    return has(leaf1_ecx, kFmaAvxF16c) && has(leaf7_ebx, kAvx2) && has(saved_registers, kXmmYmm);
  }

  constexpr bool has_avx512() const {
    constexpr uint32_t kFoundationDqBwVl = 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;
    constexpr uint32_t kMasksZmm = 0xE0;
    return has_avx2() && has(leaf7_ebx, kFoundationDqBwVl) && has(saved_registers, kMasksZmm);
  }

  constexpr bool has_avx512_bf16() const { return has_avx512() && has(leaf7_1_eax, 1U << 5); }

  constexpr bool has_avx_vnni() const { return has_avx2() && has(leaf7_1_eax, 1U << 4); }
  constexpr bool has_avx512_vnni() const { return has_avx512() && has(leaf7_ecx, 1U << 11); }

  constexpr bool has_amx_bf16() const {
    constexpr uint32_t kBFloat16Tiles = 1U << 22 | 1U << 24;
    constexpr uint32_t kTileState = 0x60000;
    return has_avx512_bf16() && has(leaf7_edx, kBFloat16Tiles) && has(saved_registers, kTileState);
  }

 private:
  static constexpr bool has(uint32_t word, uint32_t bits) { return (word & bits) == bits; }
};

}  // namespace attnops::cpu

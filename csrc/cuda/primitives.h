#pragma once

// All that the kernels ask of CUDA. The emulator replaces this header, and so needs no launch.cpp.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "cuda/launch.h"

#define ATTNOPS_DEVICE __device__ __forceinline__
/// For a function that is too large to repeat in each caller.
#define ATTNOPS_CALLED __device__ __noinline__ inline
#define ATTNOPS_UNROLL _Pragma("unroll")

// What `assert` calls, on the device too. Under NDEBUG no header declares it.
extern "C" __host__ __device__ void __assert_fail(const char* text, const char* file,
                                                  unsigned int line, const char* function) noexcept
    __attribute__((__noreturn__));

namespace attnops::cuda {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kIsBeforeAmpere = true;
#else
constexpr bool kIsBeforeAmpere = false;
#endif

ATTNOPS_DEVICE int thread_index() {
  return static_cast<int>(threadIdx.x);
}

ATTNOPS_DEVICE void sync_block() {
  __syncthreads();
}

/// A barrier that also tells whether every thread gave true.
ATTNOPS_DEVICE bool sync_block_and(bool value) {
  return __syncthreads_and(value) != 0;
}

/// Prints the text and ends all work on the device. The host's next wait for it is an error.
ATTNOPS_DEVICE void fail_assertion(const char* text) {
  __assert_fail(text, "attnops", 0, "");
}

/// The value of lane (own lane ^ mask). Every lane of the warp must call it.
template <class T>
ATTNOPS_DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(0xFFFFFFFFU, value, mask);
}

template <class T>
ATTNOPS_DEVICE T load_global(const void* address) {
  __builtin_assume(__isGlobal(address));
  return *static_cast<const T*>(address);
}

/// Gives 0, and reads nothing, unless `is_wanted`. For memory that the kernel never writes. Written
/// with an `if`, a tile's loads would be as many blocks of code, which are slow to compile.
template <class T>
ATTNOPS_DEVICE T load_input(const void* address, bool is_wanted) {
#define ATTNOPS_LOAD(type, bits, constraint)                                             \
  asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %2, 0; @wanted ld.global." type \
               " %0, [%1]; }"                                                            \
               : constraint(bits)                                                        \
               : "l"(__cvta_generic_to_global(address)), "r"(static_cast<uint32_t>(is_wanted)))
  T value = 0;
  if constexpr (std::is_same_v<T, double>) {
    ATTNOPS_LOAD("f64", value, "+d");
  } else if constexpr (std::is_same_v<T, float>) {
    ATTNOPS_LOAD("f32", value, "+f");
  } else if constexpr (std::is_same_v<T, uint16_t>) {
    ATTNOPS_LOAD("u16", value, "+h");
  } else {
    static_assert(std::is_same_v<T, uint8_t>);
    uint16_t wider = 0;
    ATTNOPS_LOAD("u8", wider, "+h");
    value = static_cast<T>(wider);
  }
#undef ATTNOPS_LOAD
  return value;
}

template <class T>
ATTNOPS_DEVICE void store_global(void* address, const T& value) {
  __builtin_assume(__isGlobal(address));
  *static_cast<T*>(address) = value;
}

/// Shared memory is addressed by the offset in bytes from its start.
ATTNOPS_DEVICE char* shared_memory() {
  extern __shared__ __align__(128) char dynamic_shared[];
  return dynamic_shared;
}

ATTNOPS_DEVICE uint32_t shared_address(uint32_t offset) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared_memory())) + offset;
}

template <class T>
ATTNOPS_DEVICE T load_shared(uint32_t offset) {
  return *reinterpret_cast<const T*>(shared_memory() + offset);
}

template <class T>
ATTNOPS_DEVICE void store_shared(uint32_t offset, const T& value) {
  *reinterpret_cast<T*>(shared_memory() + offset) = value;
}

/// Starts to copy 16 aligned bytes, or to write zeros without reading the source.
ATTNOPS_DEVICE void copy_async(uint32_t offset, const void* source, bool is_real) {
  if constexpr (kIsBeforeAmpere) {
    store_shared(offset, is_real ? load_global<uint4>(source) : uint4{});
  } else {
    asm volatile(
        "{ .reg .pred ignore; setp.eq.u32 ignore, %2, 0;"
        "cp.async.cg.shared.global [%0], [%1], 16, ignore; }" ::"r"(shared_address(offset)),
        "l"(__cvta_generic_to_global(source)), "r"(static_cast<uint32_t>(is_real))
        : "memory");
  }
}

/// Waits for this thread's copies. Other threads see them after a barrier.
ATTNOPS_DEVICE void wait_for_copies() {
  if constexpr (!kIsBeforeAmpere) {
    asm volatile("cp.async.wait_all;" ::: "memory");
  }
}

/// Four 8 x 8 matrices of 16-bit elements. Lane 8 m + r names row r of matrix m. Lane 4 r + c gets
/// elements 2 c and 2 c + 1 of row r of each matrix, or of its transpose.
template <bool Transposed>
ATTNOPS_DEVICE void load_matrices(uint32_t (&matrices)[4], uint32_t row_offset) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                 : "r"(shared_address(row_offset))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                 : "r"(shared_address(row_offset))
                 : "memory");
  }
}

/// C (16 x 8) += A (16 x 16) B (16 x 8), in the fragments of PTX's mma.m16n8k16. For Float32 it is
/// mma.m16n8k8 on TF32, which keeps 11 bits of each operand. PTX leaves its rounding open.
template <core::DType Element>
ATTNOPS_DEVICE void mma(float& c0, float& c1, float& c2, float& c3, const uint32_t (&a)[4],
                        uint32_t b0, uint32_t b1) {
#define ATTNOPS_MMA(shape, types)                                                     \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." types                        \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)                               \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (Element == core::DType::Float32) {
    ATTNOPS_MMA("m16n8k8", "tf32.tf32");
  } else if constexpr (Element == core::DType::BFloat16) {
    ATTNOPS_MMA("m16n8k16", "bf16.bf16");
  } else {
    ATTNOPS_MMA("m16n8k16", "f16.f16");
  }
#undef ATTNOPS_MMA
}

ATTNOPS_DEVICE uint32_t bits_of(float value) {
  return __float_as_uint(value);
}
ATTNOPS_DEVICE float float_of(uint32_t bits) {
  return __uint_as_float(bits);
}

/// Two elements, rounded to nearest, with `low` in the low half.
template <core::DType Element>
ATTNOPS_DEVICE uint32_t pack(float low, float high) {
  uint32_t bits;
  if constexpr (Element == core::DType::BFloat16) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    memcpy(&bits, &pair, sizeof bits);
  } else {
    const __half2 pair = __floats2half2_rn(low, high);
    memcpy(&bits, &pair, sizeof bits);
  }
  return bits;
}

ATTNOPS_DEVICE float widen(uint16_t bits, core::DType dtype) {
  const float of_float16 = __half2float(__ushort_as_half(bits));
  return dtype == core::DType::BFloat16 ? __uint_as_float(uint32_t{bits} << 16) : of_float16;
}

/// Within 2 ulp. Results below the normal range are 0.
ATTNOPS_DEVICE float power_of_two(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// Within 1 ulp, where both are normal numbers.
ATTNOPS_DEVICE float reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// Within 2^-11 of the result.
ATTNOPS_DEVICE float rough_tanh(float x) {
  float result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// Given no such count (0), the assembler may spill a few registers to fit one more block.
template <class Kernel>
constexpr int kLeastBlocksOf = [] {
  if constexpr (requires { Kernel::kLeastBlocks; }) {
    return Kernel::kLeastBlocks;
  }
  return 0;
}();

template <class Kernel, class Arguments>
__global__ void __launch_bounds__(Kernel::kThreads, kLeastBlocksOf<Kernel>)
    run_blocks(const __grid_constant__ Arguments arguments, int64_t first_block) {
  if constexpr (kIsBeforeAmpere && Kernel::kNeedsAmpere) {
    __trap();
  } else {
    Kernel::run(arguments, first_block + blockIdx.x);
  }
}

/// The typed cudaLaunchKernel of CUDA 12.0 takes a `const T*`, which no function's address is.
template <class Kernel, class Arguments>
const void* address_of_kernel() {
  return reinterpret_cast<const void*>(&run_blocks<Kernel, Arguments>);
}

/// Queues Kernel::run(arguments, block) for `blocks` blocks from `first_block` on.
template <class Kernel, class Arguments>
void launch_grid(const Device& device, int64_t first_block, int64_t blocks, int shared_bytes,
                 const Arguments& arguments) {
  static_assert(sizeof(Arguments) + sizeof(first_block) <= 4096);
  void* parameters[] = {const_cast<Arguments*>(&arguments), &first_block};
  launch_kernel(device, address_of_kernel<Kernel, Arguments>(), blocks, Kernel::kThreads,
                shared_bytes, parameters);
}

template <class Kernel, class Arguments>
int capability_of() {
  return capability_of_kernel(address_of_kernel<Kernel, Arguments>());
}

}  // namespace attnops::cuda

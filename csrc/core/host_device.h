#pragma once

// Marks the rules that every back end shares.
#ifdef __CUDACC__
#define ATTNOPS_HOST_DEVICE __host__ __device__ inline
#else
#define ATTNOPS_HOST_DEVICE inline
#endif

// Marks a loop that a GPU's compiler must not unroll.
#ifdef __CUDA_ARCH__
#define ATTNOPS_ROLLED _Pragma("unroll 1")
#else
#define ATTNOPS_ROLLED
#endif

// Marks a shared rule that is too large for a GPU's compiler to repeat in each caller.
#ifdef __CUDACC__
#define ATTNOPS_OUT_OF_LINE __host__ __device__ __noinline__ inline
#else
#define ATTNOPS_OUT_OF_LINE inline
#endif

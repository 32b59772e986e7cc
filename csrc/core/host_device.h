#pragma once

// Marks the rules that every back end shares.
#ifdef __CUDACC__
#define ATTNOPS_HOST_DEVICE __host__ __device__ inline
#else
#define ATTNOPS_HOST_DEVICE inline
#endif

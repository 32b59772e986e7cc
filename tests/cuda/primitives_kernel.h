#pragma once

#include "cuda/device.h"

namespace attnops::test {

/// Dense 16 x 16 matrices. `a` and `b` are 16-bit, and the results float.
struct PrimitivesJob {
  core::DType dtype;
  const std::byte *a, *b;
  float* a_times_b;
  float* a_times_b_transposed;  // with b's last row taken as zeros
  float* a_times_b_in_tf32;
  /// For a's first row: 2^x, tanh(x), 1.25 x in the dtype, 1 / x, two votes of the block, and x at
  /// even places.
  float* functions;
};

void run_primitives(const cuda::Device& device, const PrimitivesJob& job);

/// One sum of one mma. Float32 stands for TF32, which takes only the first 8 products.
struct SumJob {
  core::DType dtype;
  float a[16], b[16];
  float before;
  float* after;
};

void run_sum(const cuda::Device& device, const SumJob& job);

}  // namespace attnops::test

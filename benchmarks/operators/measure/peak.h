#pragma once

#include <string>

#include "operators/cases/problem.h"

namespace attnops::bench {

/// Floating-point operations per second in loops of nothing but multiply-adds.
struct FmaPeak {
  double float32 = 0;
  double float64 = 0;
  /// That of the bfloat16 dot product on the path that has one, else float32's.
  double bfloat16 = 0;
  /// Shows when the threads did not get a core each, which makes the other figures too low.
  double float32_on_one_thread = 0;

  double for_dtype(Dtype dtype) const;
};

/// Measures on PyTorch's threads, which the operators run on too. `cpu_path` is the instruction set
/// as build_info names it; throws std::invalid_argument on one that has no loop here.
FmaPeak measure_fma_peak(const std::string& cpu_path, int threads);

}  // namespace attnops::bench

#pragma once

#include <cstdint>

#include "core/view.h"

namespace attnops::cpu {

/// out = residual + dropout(input), on flat arrays. The mask is a function of the seed and of an
/// element's index alone.
struct DropoutProblem {
  int64_t count;
  uint64_t seed;
  /// An element is kept when its 16 random bits are at least `threshold`, and then gains `gain`.
  int32_t threshold;
  double gain;
  /// If one of the two dtypes is float64, both are.
  const void* input;
  core::DType input_dtype;
  const void* residual;  // optional, and of out's dtype
  void* out;
  core::DType out_dtype;
};

}  // namespace attnops::cpu

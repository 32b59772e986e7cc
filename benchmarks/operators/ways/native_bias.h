#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "operators/ways/inputs.h"

namespace attnops::bench {

/// All masks and biases of a problem as the one float tensor that native adds to its scores. It is
/// built outside the timing, and as floats because native would convert a bool mask in every call.
struct NativeBias {
  /// 4-D, as small as broadcasting allows, and -inf where hidden; undefined if nothing is added.
  /// Padded queries are not hidden, which spares native a (B, 1, L, S) mask.
  at::Tensor values;
  bool hides_a_whole_row = false;
  /// Sums the gradient of `values` into that of a learned relative bias, if there is one.
  std::function<at::Tensor(const at::Tensor&)> to_relative_gradient;
};

NativeBias make_native_bias(const Problem& problem, const Inputs& inputs);

/// A bound on the memory needed to build it.
double native_bias_bytes(const Problem& problem);

}  // namespace attnops::bench

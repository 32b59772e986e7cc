#include "nn/positions.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/stack.h>

namespace attnops::nn::detail {

at::Tensor sinusoidal_positions(int64_t length, int64_t width, const at::TensorOptions& options) {
  // A 16-bit dtype cannot tell neighbouring positions apart beyond a few hundred.
  const at::ScalarType dtype = options.dtype().toScalarType();
  const at::TensorOptions wide = options.dtype(at::promoteTypes(dtype, at::kFloat));
  const at::Tensor frequencies = at::pow(10000.0, -at::arange(0, width, 2, wide) / width);
  const at::Tensor angles = at::arange(length, wide).unsqueeze(1) * frequencies;
  return at::stack({angles.sin(), angles.cos()}, 2).flatten(1).narrow(1, 0, width).to(dtype);
}

}  // namespace attnops::nn::detail

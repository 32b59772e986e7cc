#pragma once

#include <ATen/core/Tensor.h>

#include "cpu/paths.h"

namespace attnops::ops::layers {

/// at::linear, for tensors of any strides, on our kernel wherever that is the faster one. So are
/// its derivatives.
at::Tensor product(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias = {});

/// The same for matrices, with no gradient, into a contiguous `out` or added to it.
void product_into(const at::Tensor& out, const at::Tensor& input, const at::Tensor& weight,
                  const at::Tensor& bias, bool adds);

/// Whether our kernel is faster than ATen's on plain floats with a weight that is not packed.
bool beats_aten(const at::Tensor& input, const at::Tensor& weight);

/// A matrix that the kernel reads where it lies.
core::Slice slice_of(const at::Tensor& matrix);

/// Fills in the input and the result of `problem`, and runs it. The input has elements. The
/// result is a new tensor, unless `out` is defined.
at::Tensor run_linear(const cpu::Kernels& kernels, const at::Tensor& input,
                      cpu::LinearProblem problem, at::Tensor out = {});

}  // namespace attnops::ops::layers

#pragma once

#include <ATen/core/Tensor.h>

namespace attnops::nn::detail {

/// at::dropout, but that on the CPU `p` is rounded to a multiple of 1/65536, as the operator's is.
at::Tensor drop_out(const at::Tensor& x, double p, bool is_training);

}  // namespace attnops::nn::detail

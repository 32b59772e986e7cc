#pragma once

#include <ATen/core/Tensor.h>

namespace attnops::nn::detail {

/// at::dropout(x), plus `residual` if that is defined, which has x's shape. On the CPU it is one
/// pass that stores no mask, and `p` is rounded to a multiple of 1/65536, as the operator's is.
at::Tensor drop_out(const at::Tensor& x, double p, bool is_training,
                    const at::Tensor& residual = {});

}  // namespace attnops::nn::detail

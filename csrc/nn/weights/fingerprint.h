#pragma once

#include <ATen/core/Tensor.h>

namespace attnops::nn::detail {

/// Of the bits of a contiguous float32 tensor on the CPU, as fast as memory can be read. A change
/// that was not made to that end keeps it with a chance of about 2^-32 at most. It is never stored.
uint64_t fingerprint(const at::Tensor& values);

}  // namespace attnops::nn::detail

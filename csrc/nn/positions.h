#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace attnops::nn::detail {

/// (length, width): columns 2i and 2i+1 of row p are the sine and cosine of p / 10000^(2i / width).
at::Tensor sinusoidal_positions(int64_t length, int64_t width, const at::TensorOptions& options);

}  // namespace attnops::nn::detail

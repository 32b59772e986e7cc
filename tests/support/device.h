#pragma once

#include <ATen/core/Tensor.h>

// Cases and the reference live on the CPU. Only the operators under test run on another device.
namespace attnops::test {

inline at::Device tested_device = at::kCPU;
/// Makes copy_to copy even within a device, so that a machine with no GPU can test it.
inline bool always_copies = false;

/// A copy with the same strides, offset and gaps. Gradients come back in the same way.
at::Tensor copy_to(at::Device device, const at::Tensor& tensor);

/// `copy`, which holds the values of `original`, and sends its gradient there.
at::Tensor stand_in_for(const at::Tensor& original, const at::Tensor& copy);

}  // namespace attnops::test

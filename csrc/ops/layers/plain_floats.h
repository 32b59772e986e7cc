#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

#include "torch_internals/autograd_state.h"
#include "torch_internals/dispatch.h"

namespace attnops::ops::layers {

/// Whether it is undefined, or all that it holds is elements that a CPU kernel can read.
inline bool is_bare(const at::Tensor& tensor) {
  return torch_internals::is_plain_cpu_tensor(tensor) &&
         (!tensor.defined() || !torch_internals::has_tangent(tensor));
}

/// Whether our kernels may read these tensors: each is undefined or float32 on the CPU, and no
/// autocast, tangent, tracer, transform or mode has a part in the call. Any other call is made of
/// ATen's operators, which all of those know.
template <class... Tensors>
bool are_plain_floats(const Tensors&... tensors) {
  const auto is_plain = [](const at::Tensor& tensor) {
    return is_bare(tensor) && (!tensor.defined() || tensor.scalar_type() == at::kFloat);
  };
  return (is_plain(tensors) && ...) && torch_internals::is_untransformed_thread();
}

template <class... Tensors>
bool records_gradient(const Tensors&... tensors) {
  return at::GradMode::is_enabled() && ((tensors.defined() && tensors.requires_grad()) || ...);
}

}  // namespace attnops::ops::layers

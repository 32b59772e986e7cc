#pragma once

#include <ATen/core/Tensor.h>

// What autograd is doing. C++ has no public way to ask any of this.
namespace attnops::torch_internals {

/// Whether a defined tensor carries a tangent of forward mode.
inline bool has_tangent(const at::Tensor& tensor) {
  return tensor._fw_grad(/*level=*/0).defined();
}

/// Whether this thread is in the forward pass of a custom autograd function of Python.
bool is_in_custom_function();
bool has_saved_tensor_hooks();
bool is_in_backward_pass();
/// Whether the node that autograd is running is a graph of torch.compile.
bool is_in_compiled_backward();

}  // namespace attnops::torch_internals

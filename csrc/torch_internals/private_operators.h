#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/_assert_async.h>

#include <string>

// Operators of ATen that have no public name.
namespace attnops::torch_internals {

/// Fails on the device unless the one element of `condition` is true. The host does not wait.
inline void assert_on_device(const at::Tensor& condition, const std::string& message) {
  at::_assert_async(condition, message);
}

}  // namespace attnops::torch_internals

#pragma once

#include <ATen/TracerMode.h>
#include <ATen/ops/_dim_arange.h>

// The C++ tracer records every size that we read as a constant. So a forward pass reads sizes only
// to check them, and the trace then runs at any batch size and length.
namespace attnops::torch_internals {

inline bool is_tracing() {
  return at::tracer::impl::is_dispatch_enabled();
}

/// What is computed while one lives enters a trace as a constant.
using WithoutTracing = at::tracer::impl::NoTracerDispatchMode;

/// 0, 1, ... in int64, as many as that axis is long whenever the trace runs.
inline at::Tensor indices_along(const at::Tensor& tensor, int64_t axis) {
  return at::_dim_arange(tensor, axis);
}

}  // namespace attnops::torch_internals

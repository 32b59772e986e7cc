#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/Exception.h>
#include <fmt/format.h>

#include <string>

#include "ops/symbolic.h"

/// Throws c10::Error with "attnops::OP: " and an fmt message, which is only built on failure.
#define ATTNOPS_CHECK(op, condition, ...) \
  TORCH_CHECK(condition, "attnops::", op, ": ", fmt::format(__VA_ARGS__))

namespace attnops::ops {

/// Sizes, dtypes and devices, as LibTorch prints them.
template <class Value>
std::string text(const Value& value) {
  return c10::str(value);
}

inline std::string shape_text(const at::Tensor& tensor) {
  return text(tensor.sym_sizes());
}

/// A field of a Call, for a message. A tensor is its shape.
template <class Field>
std::string value_text(const Field& field) {
  if constexpr (std::is_same_v<Field, at::Tensor>) {
    return field.defined() ? shape_text(field) : "None";
  } else if constexpr (requires { field.has_value(); }) {
    return field ? value_text(*field) : "None";
  } else if constexpr (std::is_same_v<Field, c10::SymInt>) {
    return text(field);
  } else if constexpr (std::is_same_v<Field, std::vector<int64_t>>) {
    return text(c10::IntArrayRef(field));
  } else {
    return fmt::to_string(field);
  }
}

/// For a tensor that no CUDA kernel serves: true on the CPU, false on the meta device, and else an
/// error.
inline bool has_cpu_data(std::string_view op, std::string_view name, const at::Tensor& tensor) {
  ATTNOPS_CHECK(
      op, tensor.is_cpu() || tensor.is_meta(),
      "{} must be on the CPU, or on a CUDA device in a build with ATTNOPS_CUDA=ON, got {}", name,
      text(tensor.device()));
  return tensor.is_cpu();
}

inline void check_like(std::string_view op, std::string_view name, const at::Tensor& tensor,
                       c10::SymIntArrayRef sizes, at::ScalarType dtype, at::Device device) {
  ATTNOPS_CHECK(op,
                holds_equal_sizes(tensor.sym_sizes(), sizes) && tensor.scalar_type() == dtype &&
                    tensor.device() == device,
                "{} must be {} {} on {}, got {} {} on {}", name, text(dtype), text(sizes),
                text(device), text(tensor.scalar_type()), shape_text(tensor),
                text(tensor.device()));
}

}  // namespace attnops::ops

#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/Exception.h>
#include <fmt/format.h>

#include <string>

#include "ops/common/symbolic.h"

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

/// A field of a record, for a message. A tensor is its shape.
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

}  // namespace attnops::ops

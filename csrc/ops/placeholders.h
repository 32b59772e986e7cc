#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace attnops::ops {

/// Refuses what Python's causal_upper_left and causal_lower_right return. It reaches an operator
/// as an ordinary tensor, whose elements were never written.
void refuse_placeholder(std::string_view op, std::string_view name, const at::Tensor& tensor);

/// Refuses a tensor whose storage lacks its elements: a wrapper whose class passed it on as it is,
/// or a parameter whose storage was freed.
void check_has_elements(std::string_view op, std::string_view name, const at::Tensor& tensor);

}  // namespace attnops::ops

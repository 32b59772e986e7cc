#pragma once

#include <ATen/autocast_mode.h>

#include "ops/call.h"
#include "ops/placeholders.h"

namespace attnops::ops {

/// Query, key and value go to the low precision. Masks and biases never lose any.
inline void cast_for_autocast(std::string_view op, std::string_view name, Role role,
                              at::Tensor& tensor, c10::DeviceType device) {
  if (tensor.defined()) {
    refuse_placeholder(op, name, tensor);  // which its copy would hide
    const at::ScalarType low = at::autocast::get_autocast_dtype(device);
    const bool to_low = role == Role::Input || tensor.scalar_type() == low;
    tensor = at::autocast::cached_cast(to_low ? low : at::kFloat, tensor, device);
  }
}

inline void cast_for_autocast(Call& call, c10::DeviceType device) {
  for_each_tensor(call, [&](const Declaration& declared, at::Tensor& tensor) {
    cast_for_autocast(call.op, declared.name, declared.role, tensor, device);
  });
}

}  // namespace attnops::ops

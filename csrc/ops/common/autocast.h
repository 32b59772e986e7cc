#pragma once

#include <ATen/autocast_mode.h>

#include "ops/common/argument_checks.h"

namespace attnops::ops {

/// Tensors with the role Input go to the low precision. Masks and biases never lose any. A call
/// that has a method of this name follows its own rule.
template <class Call>
void cast_for_autocast(Call& call, c10::DeviceType device) {
  refuse_placeholders(call);  // which their copies would hide
  if constexpr (requires { call.cast_for_autocast(device); }) {
    call.cast_for_autocast(device);
  } else {
    const at::ScalarType low = at::autocast::get_autocast_dtype(device);
    for_each_tensor(call, [&](const Declaration& declared, at::Tensor& tensor) {
      if (tensor.defined()) {
        const bool to_low = declared.role == Role::Input || tensor.scalar_type() == low;
        tensor = at::autocast::cached_cast(to_low ? low : at::kFloat, tensor, device);
      }
    });
  }
}

}  // namespace attnops::ops

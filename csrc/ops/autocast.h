#pragma once

#include <ATen/autocast_mode.h>

#include "ops/call.h"
#include "ops/placeholders.h"

namespace attnops::ops {

/// Query, key and value go to the low precision. Masks and biases never lose any.
inline void cast_for_autocast(Call& call, c10::DeviceType device) {
  const at::ScalarType low = at::autocast::get_autocast_dtype(device);
  for_each_tensor(call, [&](const Declaration& declared, at::Tensor& tensor) {
    if (tensor.defined()) {
      refuse_placeholder(call.op, declared.name, tensor);  // which its copy would hide
      const bool to_low = declared.role == Role::Input || tensor.scalar_type() == low;
      tensor = at::autocast::cached_cast(to_low ? low : at::kFloat, tensor, device);
    }
  });
}

}  // namespace attnops::ops

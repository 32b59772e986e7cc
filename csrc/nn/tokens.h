#pragma once

#include <ATen/core/Tensor.h>

#include "nn/checks.h"

namespace attnops::nn::detail {

struct CheckedTokens {
  /// (B, length), with padding set to 0, so that each is a row of the table.
  at::Tensor rows;
  /// (B, length), bool. Undefined if no padding was given.
  at::Tensor is_real;
};

CheckedTokens checked_tokens(const Checks& checks, Argument tokens, const Padding& padding,
                             const at::Tensor& table);

}  // namespace attnops::nn::detail

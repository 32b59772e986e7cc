#pragma once

#include <ATen/core/Tensor.h>

#include "nn/checks.h"

namespace attnops::nn::detail {

/// Checks the padding of `input`, (B, length, ...), and gives CheckedTokens' `is_real`.
at::Tensor real_positions(const Checks& checks, Argument input, const Padding& padding);

struct CheckedTokens {
  /// (B, length), with padding set to 0, so that each is a row of the table.
  at::Tensor rows;
  /// (B, length), bool. Undefined if no padding was given.
  at::Tensor is_real;
};

CheckedTokens checked_tokens(const Checks& checks, Argument tokens, const Padding& padding,
                             const at::Tensor& table);

/// The same for a checked (B, length, width), whose padding becomes zeros.
CheckedTokens checked_vectors(const Checks& checks, Argument vectors, const Padding& padding);

/// Tokens or vectors with the real ones moved to the front, so that padding takes up no position.
struct CompactTokens {
  CompactTokens(const CheckedTokens& tokens, const Padding& padding);

  /// Features of `rows`, (B, length, E), in the order that the tokens came in.
  at::Tensor restore(const at::Tensor& features) const;

  at::Tensor rows;
  at::Tensor lengths;  // or undefined
  at::Tensor origins;  // (B, length), or undefined if nothing moved
};

}  // namespace attnops::nn::detail

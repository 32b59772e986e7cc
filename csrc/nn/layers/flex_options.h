#pragma once

#include "attnops/nn/masks.h"
#include "attnops/options.h"

namespace attnops::nn::detail {

/// The masks' score_mod and block_mask. What a module's `plain` options add and hide joins the
/// score_mod, which refers to both arguments.
FlexOptions flex_options(const AttentionOptions& plain, const AttentionMasks& masks);

/// Hidden pairs are computed there, so padding must be finite. `heads` is (B, heads, length, D).
at::Tensor with_zero_padding(const at::Tensor& heads, const at::Tensor& lengths);

}  // namespace attnops::nn::detail

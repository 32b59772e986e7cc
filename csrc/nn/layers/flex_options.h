#pragma once

#include "attnops/nn/masks.h"
#include "attnops/options.h"

namespace attnops::nn::detail {

/// The masks' score_mod and block_mask. What a module's `plain` options add and hide joins the
/// score_mod, which refers to both arguments.
FlexOptions flex_options(const AttentionOptions& plain, const AttentionMasks& masks);

}  // namespace attnops::nn::detail

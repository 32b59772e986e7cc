#pragma once

#include "core/view.h"

// A logit's gradient is its weight times (the weight's gradient - the row's baseline). The baseline
// is out . d out, so it carries the rounding of the saved output. A row's logit gradients then miss
// their true sum, which is the gradient of its lse, by that error: the row's residual.
//
// It is harmless unless the values share a mean. Then it is large beside the true gradients. A
// parameter's gradient adds up many residuals, and a query's gets its own times the keys' mean.
namespace attnops::core {

/// The largest residual that stays within the accuracy rule, over the root of the sum of the
/// squares of the row's logit gradients. Values with a mean of 0 stay several times below it.
ATTNOPS_HOST_DEVICE constexpr float harmless_residual(DType dtype) {
  switch (dtype) {
    case DType::BFloat16:
      return 0x1p-7F;
    case DType::Float16:
      return 0x1p-10F;
    case DType::Float32:
      return 0x1p-18F;
    default:
      return 0x1p-47F;
  }
}

/// Whether the output is rounded more coarsely than the sums are, so that queries need a check too.
ATTNOPS_HOST_DEVICE constexpr bool rounds_output(DType dtype) {
  return dtype == DType::BFloat16 || dtype == DType::Float16;
}

}  // namespace attnops::core

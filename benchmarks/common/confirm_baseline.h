#pragma once

#include <ATen/Context.h>
#include <ATen/ops/ones.h>

#include "common/baseline.h"

namespace attnops::bench {

/// The baseline that the environment asks for. Throws if it names none, or if it is not in effect.
/// Inline, so that the shared code need not parse LibTorch's headers.
inline Baseline confirm_baseline() {
  // In float64, which LibTorch never hands to oneDNN instead of MKL.
  const at::Tensor matrix = at::ones({64, 64}, at::kDouble);
  matrix.mm(matrix);
  return baseline_after_a_product(at::hasMKL());
}

}  // namespace attnops::bench

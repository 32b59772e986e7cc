#include "nn/layers/dropout.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "torch_internals/tracing.h"

namespace attnops::nn::detail {

at::Tensor drop_out(const at::Tensor& x, double p, bool is_training) {
  if (!is_training || p == 0 || p == 1 || !x.is_cpu() || torch_internals::is_tracing()) {
    return at::dropout(x, p, is_training);
  }
  // at::dropout draws 64 bits an element on one thread, which takes a sixth of a training step.
  // Here each draw serves four elements.
  constexpr double kLevels = 65536;
  const double dropped = std::clamp(std::round(p * kLevels), 1.0, kLevels - 1);
  const at::Tensor draws =
      at::empty({(x.numel() + 3) / 4}, at::kLong)
          .random_(std::numeric_limits<int64_t>::min(), /*to=*/{}, /*generator=*/{})
          .view(at::kShort)
          .narrow(0, 0, x.numel());
  const at::Tensor is_kept = draws.ge(static_cast<int64_t>(dropped - kLevels / 2)).view(x.sizes());
  return x.mul(is_kept.to(x.scalar_type()).mul_(kLevels / (kLevels - dropped)));
}

}  // namespace attnops::nn::detail

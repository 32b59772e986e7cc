#include "operators/cases/targets.h"

namespace attnops::bench {
namespace {

bool has_targets(Dtype dtype, bool bfloat16_targets_apply) {
  return dtype == Dtype::Float32 || (dtype == Dtype::BFloat16 && bfloat16_targets_apply);
}

}  // namespace

double SpeedTargets::ratio(const Setup& setup, bool bfloat16_targets_apply) const {
  if (!has_targets(setup.dtype, bfloat16_targets_apply)) {
    return 1;
  }
  return setup.mode == Mode::Train ? train_ratio : forward_ratio;
}

std::optional<double> SpeedTargets::share_of_peak(Dtype dtype, bool bfloat16_targets_apply,
                                                  int threads) const {
  if (!has_targets(dtype, bfloat16_targets_apply) || threads != kPeakTargetThreads) {
    return std::nullopt;
  }
  return dtype == Dtype::Float32 ? float32_share : bfloat16_share;
}

double memory_limit_bytes(int threads) {
  constexpr double kMib = 1 << 20;
  return (64 + threads) * kMib;
}

}  // namespace attnops::bench

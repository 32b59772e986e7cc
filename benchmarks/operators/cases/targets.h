#pragma once

#include <optional>

#include "operators/cases/problem.h"

namespace attnops::bench {

/// Targets above "not slower than native" hold in float32, and in bfloat16 on CPUs that have
/// AVX512-BF16 and no AMX.
struct SpeedTargets {
  /// The least ratio of native's time to ours.
  double forward_ratio = 1;
  double train_ratio = 1;
  /// The least share of the FMA peak on kPeakTargetThreads threads, forward and train alike.
  std::optional<double> float32_share{};
  std::optional<double> bfloat16_share{};

  double ratio(const Setup& setup, bool bfloat16_targets_apply) const;
  std::optional<double> share_of_peak(Dtype dtype, bool bfloat16_targets_apply, int threads) const;
};

inline constexpr int kPeakTargetThreads = 2;

/// By how much training on a case of memory_group may raise the peak, in float32. A learned mask's
/// own gradient is not counted.
double memory_limit_bytes(int threads);

}  // namespace attnops::bench

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "operators/cases/problem.h"

namespace attnops::bench {

/// The least ratio of native's time to ours. 1 means "not slower than native".
struct SpeedTargets {
  double float32_forward = 1;
  double float32_train = 1;
  double bfloat16_forward = 1;
  double bfloat16_train = 1;

  /// The bfloat16 targets hold only on CPUs that have AVX512-BF16 and no AMX.
  double for_setup(const Setup& setup, bool bfloat16_targets_apply) const;
};

struct Case {
  std::string name;
  Problem problem;
  SpeedTargets targets{};
  /// Ours is timed alone, and its time is also given per token.
  bool shows_scaling = false;
  /// Runs in this mode alone, whichever are asked for.
  std::optional<Mode> only_mode{};
};

struct Group {
  std::string name;
  std::vector<Case> cases;
};

/// "targets", "neighbours" and "window-scaling".
std::vector<Group> speed_groups();

/// A few telling rows that take seconds.
std::vector<Case> quick_cases();

/// One long problem, plain and with each option. Training on any of them in float32 may raise the
/// peak by kMemoryLimitBytes, a learned mask's own gradient aside.
Group memory_group();
inline constexpr double kMemoryLimitBytes = 64 << 20;

/// The cases that `names` stand for: each is a case, a group or "all".
/// Throws std::invalid_argument, with the valid names, on any other.
std::vector<Case> select_cases(const std::vector<Group>& groups,
                               const std::vector<std::string>& names);

/// Each group with its cases, a line each.
std::string list_cases(const std::vector<Group>& groups);

}  // namespace attnops::bench

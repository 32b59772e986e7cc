#pragma once

#include <optional>
#include <string>
#include <vector>

#include "operators/cases/problem.h"
#include "operators/cases/targets.h"

namespace attnops::bench {

struct Case {
  std::string name;
  Problem problem;
  SpeedTargets targets{};
  /// Ours is timed alone, and its time is also given per token.
  bool shows_scaling = false;
  /// Runs with these alone, whichever are asked for.
  std::optional<Mode> only_mode{};
  std::optional<Dtype> only_dtype{};
  std::optional<Layout> only_layout{};
};

struct Group {
  std::string name;
  std::vector<Case> cases;
};

/// "targets", "neighbours", "awkward", "few-heads" and "window-scaling".
std::vector<Group> speed_groups();

/// A few telling rows that take seconds.
std::vector<Case> quick_cases();

/// One long problem, plain and with each option, for memory_limit_bytes.
Group memory_group();

/// The cases that `names` stand for: each is a case, a group or "all".
/// Throws std::invalid_argument, with the valid names, on any other.
std::vector<Case> select_cases(const std::vector<Group>& groups,
                               const std::vector<std::string>& names);

/// Each group with its cases, a line each.
std::string list_cases(const std::vector<Group>& groups);

}  // namespace attnops::bench

#pragma once

#include <map>
#include <optional>
#include <string>

#include "operators/cases/problem.h"

namespace attnops::bench {

/// What was measured of one way; nothing for what was not.
struct Figures {
  std::optional<double> seconds;
  std::optional<double> peak_bytes;
  std::optional<double> error;
};

/// One case in one setup.
struct Row {
  std::string name;
  Problem problem;
  Setup setup;
  Figures ours{};
  Figures native{};
  std::string native_way{};
  /// Each native candidate's time in the trial, if there were several.
  std::map<std::string, double> trial_seconds{};
  std::optional<double> target_ratio{};
  std::optional<double> limit_bytes{};
  std::optional<double> share_of_peak{};
  std::optional<double> seconds_per_token{};
  /// Why figures are missing or adjusted.
  std::string note{};

  std::optional<double> ratio() const {
    return ours.seconds && native.seconds ? std::optional(*native.seconds / *ours.seconds)
                                          : std::nullopt;
  }

  /// Whether the row meets its target for speed or its limit on memory, if it has one.
  std::optional<bool> met() const {
    if (const std::optional<double> speedup = ratio(); speedup && target_ratio) {
      return *speedup >= *target_ratio;
    }
    if (ours.peak_bytes && limit_bytes) {
      return *ours.peak_bytes <= *limit_bytes;
    }
    return std::nullopt;
  }
};

}  // namespace attnops::bench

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

/// A model of a call on more threads than the machine has, from times on one.
struct Scaling {
  double busiest_over_mean;  ///< of the schedule's threads
  double serial_share;       ///< of the time on one thread, outside parallel regions
  double added_work;         ///< that time, over the time with a schedule for one thread
  double efficiency;         ///< the modelled speed-up, over the number of threads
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
  std::optional<double> target_share_of_peak{};
  std::optional<double> seconds_per_token{};
  std::optional<Scaling> scaling{};
  /// Why figures are missing or adjusted.
  std::string note{};

  std::optional<double> ratio() const {
    return ours.seconds && native.seconds ? std::optional(*native.seconds / *ours.seconds)
                                          : std::nullopt;
  }

  /// Whether the row meets all its targets for speed and its limit on memory, if it has any.
  std::optional<bool> met() const {
    std::optional<bool> all;
    const auto require_at_least = [&](std::optional<double> value, std::optional<double> least) {
      if (value && least) {
        all = all.value_or(true) && *value >= *least;
      }
    };
    require_at_least(ratio(), target_ratio);
    require_at_least(share_of_peak, target_share_of_peak);
    require_at_least(limit_bytes, ours.peak_bytes);
    return all;
  }
};

}  // namespace attnops::bench

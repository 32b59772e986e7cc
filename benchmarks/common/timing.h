#pragma once

#include <functional>
#include <vector>

namespace attnops::bench {

using Call = std::function<void()>;

double seconds_of(const Call& call);

/// Each call's median time. The calls take turns, so that a change in the machine's speed reaches
/// them all. A warm-up comes first, and at least three rounds run however small the budget is.
std::vector<double> interleaved_medians(const std::vector<Call>& calls, double budget_seconds);

/// Each call's time in a short trial, which is good enough to pick the fastest.
std::vector<double> trial_times(const std::vector<Call>& calls, double budget_seconds);

}  // namespace attnops::bench

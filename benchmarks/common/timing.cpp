#include "common/timing.h"

#include <algorithm>
#include <chrono>
#include <iterator>

namespace attnops::bench {
namespace {

/// Returns samples[call][round].
std::vector<std::vector<double>> run_rounds(const std::vector<Call>& calls, int least_rounds,
                                            double budget_seconds) {
  std::vector<std::vector<double>> samples(calls.size());
  double spent = 0;
  for (int round = 0; round < least_rounds || spent < budget_seconds; ++round) {
    for (size_t index = 0; index < calls.size(); ++index) {
      samples[index].push_back(seconds_of(calls[index]));
      spent += samples[index].back();
    }
  }
  return samples;
}

double median_of(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

std::vector<double> medians_of(const std::vector<std::vector<double>>& samples) {
  std::vector<double> medians;
  std::transform(samples.begin(), samples.end(), std::back_inserter(medians), median_of);
  return medians;
}

}  // namespace

double seconds_of(const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<double> interleaved_medians(const std::vector<Call>& calls, double budget_seconds) {
  constexpr double kWarmUpShare = 0.1;
  run_rounds(calls, 1, budget_seconds * kWarmUpShare);
  return medians_of(run_rounds(calls, 3, budget_seconds * (1 - kWarmUpShare)));
}

std::vector<double> trial_times(const std::vector<Call>& calls, double budget_seconds) {
  // A first call also pays for one-off set-up, so it rules out only what is far behind.
  constexpr double kHopelessFactor = 2;
  constexpr double kSetUpSeconds = 0.2;
  std::vector<double> times = medians_of(run_rounds(calls, 1, 0));
  const double cutoff =
      *std::min_element(times.begin(), times.end()) * kHopelessFactor + kSetUpSeconds;

  std::vector<Call> contenders;
  std::vector<size_t> positions;
  for (size_t index = 0; index < calls.size(); ++index) {
    if (times[index] <= cutoff) {
      contenders.push_back(calls[index]);
      positions.push_back(index);
    }
  }
  if (contenders.size() > 1) {
    const std::vector<double> medians = medians_of(run_rounds(contenders, 3, budget_seconds));
    for (size_t index = 0; index < positions.size(); ++index) {
      times[positions[index]] = medians[index];
    }
  }
  return times;
}

}  // namespace attnops::bench

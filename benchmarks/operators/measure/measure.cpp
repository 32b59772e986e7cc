#include "operators/measure/measure.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "attnops/attention.h"
#include "common/confirm_baseline.h"
#include "common/resident_memory.h"
#include "common/timing.h"
#include "operators/measure/accuracy.h"
#include "operators/measure/imbalance.h"
#include "operators/measure/serial_regions.h"
#include "operators/ways/native_ways.h"

namespace attnops::bench {
namespace {

/// The bytes that are left, with a margin, once the problem's own tensors exist.
double spare_bytes(const Problem& problem, Dtype dtype) {
  constexpr double kUsableShare = 0.8;
  const double usable = available_bytes() * kUsableShare;
  const double needed = tensor_bytes(problem, dtype);
  if (needed > usable) {
    const auto mib = [](double bytes) { return std::round(bytes / (1 << 20)); };
    throw std::runtime_error(c10::str("the tensors would not fit in memory: they need up to ",
                                      mib(needed), " MiB, and ", mib(usable),
                                      " MiB can be spared"));
  }
  return usable - needed;
}

Call call_of(const Way& way) {
  return [&way] { way.run(); };
}

/// Keeps the fastest of the candidates, and notes the trial in `row`.
Way fastest_of(const std::vector<Way>& candidates, const Method& method, Row& row) {
  constexpr double kTrialShare = 0.25;
  if (candidates.size() == 1) {
    return candidates.front();
  }
  std::vector<Call> calls(candidates.size());
  std::transform(candidates.begin(), candidates.end(), calls.begin(), call_of);
  const std::vector<double> times = trial_times(calls, method.seconds * kTrialShare);
  for (size_t index = 0; index < candidates.size(); ++index) {
    row.trial_seconds[candidates[index].name] = times[index];
  }
  return candidates[std::min_element(times.begin(), times.end()) - times.begin()];
}

void add_memory_and_error(const Way& way, const std::optional<Reference>& reference,
                          Figures& figures) {
  figures.peak_bytes = peak_rise_bytes(call_of(way));
  if (reference) {
    figures.error = reference->error_of(way);
  }
}

/// Starts the threads and pages in the code, on a problem too small to leave large buffers behind.
void warm_up_on_miniature(Problem problem, const Setup& setup) {
  constexpr int64_t kRows = 256;
  problem.shape.queries = problem.shape.keys = kRows;
  std::fill(problem.lengths.begin(), problem.lengths.end(), kRows);
  our_way(problem, make_inputs(problem, setup)).run();
}

Row speed_row(const Case& bench_case, const Setup& setup, const Method& method,
              const Machine& machine) {
  const Problem& problem = bench_case.problem;
  const double budget_bytes = spare_bytes(problem, setup.dtype);
  const Inputs inputs = make_inputs(problem, setup);
  const Way ours = our_way(problem, inputs);
  Row row{bench_case.name, problem, setup};

  std::optional<Way> native;
  if (!method.ours_only && !bench_case.shows_scaling) {
    const std::vector<Way> candidates = native_ways(problem, inputs, budget_bytes);
    if (candidates.empty()) {
      row.note = "native skipped: it would not fit in memory";
    } else {
      native = fastest_of(candidates, method, row);
    }
  }

  std::vector<Call> calls{call_of(ours)};
  if (native) {
    calls.push_back(call_of(*native));
  }
  const std::vector<double> medians = interleaved_medians(calls, method.seconds);
  const double our_seconds = medians.front();
  row.ours.seconds = our_seconds;
  if (native) {
    row.native.seconds = medians.back();
    row.native_way = native->name;
  }
  if (problem.op != Operator::Merge) {
    const double flops = visible_pairs(problem, inputs) * flops_per_pair(problem, setup.mode);
    row.share_of_peak = flops / our_seconds / machine.peak.for_dtype(setup.dtype);
  }
  if (method.with_targets) {
    if (native) {
      row.target_ratio = bench_case.targets.ratio(setup, machine.bfloat16_targets_apply);
    }
    row.target_share_of_peak = bench_case.targets.share_of_peak(
        setup.dtype, machine.bfloat16_targets_apply, machine.threads);
  }
  if (bench_case.shows_scaling) {
    row.seconds_per_token =
        our_seconds / static_cast<double>(problem.shape.batch * problem.shape.queries);
  }

  if (!method.time_only) {
    const std::optional<Reference> reference = Reference::compute(problem, inputs, budget_bytes);
    add_memory_and_error(ours, reference, row.ours);
    if (native) {
      add_memory_and_error(*native, reference, row.native);
    }
  }
  return row;
}

Row memory_row(const Case& bench_case, const Setup& setup, const Method& method) {
  const Problem& problem = bench_case.problem;
  spare_bytes(problem, setup.dtype);
  warm_up_on_miniature(problem, setup);
  const Inputs inputs = make_inputs(problem, setup);
  const Way ours = our_way(problem, inputs);
  const std::optional<double> rise = peak_rise_bytes(call_of(ours));
  if (!rise) {
    throw std::runtime_error("this system cannot reset the resident high-water mark");
  }
  Row row{bench_case.name, problem, setup};
  row.ours.peak_bytes = rise;
  if (method.with_targets) {
    row.limit_bytes = memory_limit_bytes(at::get_num_threads());
  }
  if (problem.mask == Mask::Learned) {
    row.ours.peak_bytes = *rise - static_cast<double>(inputs.mask.nbytes());
    row.note = "the mask's own gradient aside";
  }
  return row;
}

Row scaling_row(const Case& bench_case, const Setup& setup, const Method& method) {
  const Problem& problem = bench_case.problem;
  const double forward_imbalance = busiest_over_mean(problem, false);
  const double backward_imbalance = busiest_over_mean(problem, true);
  spare_bytes(problem, setup.dtype);
  const Way ours = our_way(problem, make_inputs(problem, setup));
  const int threads = at::get_num_threads();

  // Freeing the results is no part of the call.
  std::vector<at::Tensor> results;
  const Call run = [&] { results = ours.run(); };
  // Each time is the least of its rounds, since a busy machine can only add to it.
  RegionTimes divided{INFINITY, INFINITY};
  double forward_inside = INFINITY;
  double undivided = INFINITY;
  double spent = 0;
  for (int round = 0; round < 3 || spent < method.seconds; ++round) {
    spent += seconds_of([&] {
      at::set_num_threads(1);
      undivided = std::min(undivided, seconds_of(run));
      results.clear();
      at::set_num_threads(threads);
      forward_inside =
          std::min(forward_inside, time_with_serial_regions([&] { ours.forward(); }).inside);
      const RegionTimes times = time_with_serial_regions(run);
      results.clear();
      divided = {std::min(divided.inside, times.inside), std::min(divided.outside, times.outside)};
    });
  }
  const double forward_share = setup.mode == Mode::Train && divided.inside > 0
                                   ? std::min(1.0, forward_inside / divided.inside)
                                   : 1;
  const double imbalance = std::lerp(backward_imbalance, forward_imbalance, forward_share);
  const double total = divided.inside + divided.outside;
  Row row{bench_case.name, problem, setup};
  row.ours.seconds = undivided;
  row.scaling = {imbalance, divided.outside / total, total / undivided,
                 undivided / (divided.outside * threads + divided.inside * imbalance)};
  return row;
}

/// LibTorch's errors carry a C++ backtrace, which would bury the table.
Row without_backtrace(const std::function<Row()>& measure) {
  try {
    return measure();
  } catch (const c10::Error& error) {
    throw std::runtime_error(error.what_without_backtrace());
  }
}

}  // namespace

Machine start_threads(int threads) {
  at::set_num_threads(threads);
  return inspect_machine(build_info(), confirm_baseline(), at::get_num_threads());
}

Row measure_speed(const Case& bench_case, const Setup& setup, const Method& method,
                  const Machine& machine) {
  return without_backtrace([&] { return speed_row(bench_case, setup, method, machine); });
}

Row model_scaling(const Case& bench_case, const Setup& setup, const Method& method) {
  return without_backtrace([&] { return scaling_row(bench_case, setup, method); });
}

Row measure_memory(const Case& bench_case, const Setup& setup, const Method& method) {
  return without_backtrace([&] { return memory_row(bench_case, setup, method); });
}

}  // namespace attnops::bench

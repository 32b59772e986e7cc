#pragma once

#include "operators/cases/cases.h"
#include "operators/measure/machine.h"
#include "operators/report/row.h"

// The door to all that needs LibTorch's headers. The measurements throw std::runtime_error if the
// tensors would not fit in memory, or if an operator refuses the problem.
namespace attnops::bench {

struct Method {
  /// The budget for a row's warm-up and timed calls.
  double seconds = 2;
  bool ours_only = false;
  /// Skips memory and error.
  bool time_only = false;
  /// Gives each row its targets, by which the reports then judge it.
  bool with_targets = false;
};

/// Sets LibTorch's thread count, and inspects the machine with it. Throws as confirm_baseline does.
Machine start_threads(int threads);

Row measure_speed(const Case& bench_case, const Setup& setup, const Method& method,
                  const Machine& machine);

/// Models our call on the machine's number of threads, which may exceed its cores.
Row model_scaling(const Case& bench_case, const Setup& setup, const Method& method);

/// Our peak memory alone. Its target is memory_limit_bytes.
Row measure_memory(const Case& bench_case, const Setup& setup, const Method& method);

}  // namespace attnops::bench

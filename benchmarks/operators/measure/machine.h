#pragma once

#include <string>

#include "common/baseline.h"
#include "operators/measure/peak.h"

namespace attnops::bench {

/// What a reader needs beside the figures.
struct Machine {
  std::string cpu;
  int threads;
  std::string build_info;
  Baseline baseline;
  FmaPeak peak;
  /// The bfloat16 dot-product path is in use, and the CPU has no AMX for native to use.
  bool bfloat16_targets_apply;
};

Machine inspect_machine(const std::string& build_info, const Baseline& baseline, int threads);

}  // namespace attnops::bench

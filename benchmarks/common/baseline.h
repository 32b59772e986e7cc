#pragma once

#include <string>

namespace attnops::bench {

/// The state of PyTorch that a report's ratios are against.
struct Baseline {
  /// "fair" or "stock".
  std::string name;
  /// What that means on this machine.
  std::string note;

  std::string line() const { return "Baseline: " + name + " (" + note + ")"; }
};

/// For the programs' --help.
inline constexpr const char* kBaselineHelp =
    "MKL is made to take its tuned code on AMD CPUs too, which is the fair baseline.\n"
    "Set ATTNOPS_BASELINE=stock to time PyTorch as it is installed.";

/// The second half of confirm_baseline, which needs none of LibTorch's headers.
Baseline baseline_after_a_product(bool has_mkl);

}  // namespace attnops::bench

#pragma once

// MKL takes its generic code unless two of its functions say that the CPU is Intel's, which halves
// native's speed on AMD. LibTorch calls them through the dynamic linker, so this library answers in
// their place if it is loaded first. MKL then picks its code by the CPU's features alone.
//
// The interface is C, since the Python benchmarks call it too.
extern "C" {

/// Whether MKL has asked this library for the CPU's vendor, and been told that it is Intel.
[[gnu::visibility("default")]] bool attnops_mkl_is_overridden();

/// Why this process's baseline is fair, for a report; null if it is not. MKL asks only when it
/// first computes, so a matrix product must come before this.
[[gnu::visibility("default")]] const char* attnops_why_baseline_is_fair(bool has_mkl);
}

namespace attnops::bench {

/// "fair", which is the default, or "stock". It is no flag, as the Python benchmarks need it before
/// they import PyTorch, and it must reach the programs that they start.
inline constexpr const char* kBaselineVariable = "ATTNOPS_BASELINE";

}  // namespace attnops::bench

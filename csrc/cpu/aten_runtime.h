#pragma once

#include <cstdint>
#include <functional>
#include <string>

// All that the CPU kernels take from ATen, kept behind one file so that they compile quickly.
namespace attnops::cpu {

/// "AVX512", "AVX2" or something narrower.
std::string aten_cpu_capability();

/// The intra-op thread count, or 1 inside a parallel region.
int64_t available_threads();

/// Calls `work` once on each of up to `threads` intra-op threads, and at least once.
void run_on_threads(int64_t threads, const std::function<void()>& work);

}  // namespace attnops::cpu

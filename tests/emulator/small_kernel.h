#pragma once

#include <functional>

#include "cuda/basics.h"

namespace attnops::test {

/// Runs body(block) as a kernel with 1 KiB of shared memory.
inline void run_small_kernel(int threads, const std::function<void(int64_t)>& body,
                             int64_t blocks = 1) {
  emulator::start_launch_in_global_memory();
  emulator::run_grid(blocks, threads, 1024, body);
}

}  // namespace attnops::test

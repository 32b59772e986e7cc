#pragma once

#include <cstdint>
#include <functional>
#include <source_location>
#include <stdexcept>

#include "cuda/device.h"

// Runs CUDA kernels on the host: one block at a time, each lane a fiber.
namespace attnops::emulator {

using Site = std::source_location;

/// What a kernel did that a GPU would not reliably forgive.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Settings {
  /// A small GPU, so that small problems take split keys, several grids and several waves. It has
  /// the least shared memory of those that take every kernel.
  cuda::Limits limits{.capability = 80,
                      .multiprocessors = 3,
                      .shared_bytes = 163 << 10,
                      .grid_blocks = 5,
                      .copy_bytes = 16 << 10};
  /// While false, tensors take the CPU kernels.
  bool is_on = true;
};

/// Tile accesses are those of load_matrices and copy_async, in phases of eight lanes.
struct Counts {
  int64_t mmas = 0;
  int64_t tile_phases = 0;
  int64_t bank_conflicts = 0;
};

inline Settings settings;
inline Counts counts;

/// Changes to the settings last as long as this does.
class ScopedSettings {
 public:
  ~ScopedSettings() { settings = before_; }

 private:
  Settings before_ = settings;
};

/// Calls run(block) in each thread of each block. Throws Fault.
void run_grid(int64_t blocks, int threads, int shared_bytes,
              const std::function<void(int64_t)>& run);

// The rest is for the running thread.

inline int current_thread = 0;

/// Gives whether every thread of the block voted true.
bool arrive_at_barrier(const Site& site, bool vote = true);

/// Waits for the whole warp, which then runs `operation` once, on each lane's `operands`.
using WarpOperation = void (*)(void* const* operands_of_lanes);
void join_warp(WarpOperation operation, void* operands, const Site& site);

}  // namespace attnops::emulator

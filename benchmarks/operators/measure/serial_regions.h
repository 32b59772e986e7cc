#pragma once

#include "common/timing.h"

namespace attnops::bench {

struct RegionTimes {
  double inside = 0;  // OpenMP's parallel regions
  double outside = 0;
};

/// Runs `call` with each parallel region on the calling thread alone. The work is still divided for
/// the number of threads that PyTorch is set to. Needs a PyTorch on GNU OpenMP, as its wheels are.
RegionTimes time_with_serial_regions(const Call& call);

}  // namespace attnops::bench

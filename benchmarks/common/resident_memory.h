#pragma once

#include <optional>

#include "common/timing.h"

namespace attnops::bench {

/// The bytes by which `call` raises the process's resident high-water mark, so that scratch from
/// malloc counts as well as tensors. Changes no setting of the allocator. Needs Linux and glibc.
std::optional<double> peak_rise_bytes(const Call& call);

/// What the system, and the control group if it has a limit, can still give.
double available_bytes();

/// glibc recycles a block, instead of mapping fresh pages, once it has freed one as large. This
/// takes it to the end of that process, where any long-running program is, so that a row's time
/// does not depend on the rows before it.
void settle_allocator();

/// Makes glibc return freed blocks at once, so that no call can hide its needs in pages that an
/// earlier one left resident. This slows allocation for good: it is for runs that time nothing.
void stop_allocator_caching();

}  // namespace attnops::bench

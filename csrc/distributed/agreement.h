#pragma once

#include <vector>

#include "distributed/plan.h"
#include "ops/call.h"

namespace attnops::distributed {

/// Checks every rank's call, and gives the lengths of their slices. If one call is bad, or two
/// differ in anything else, every rank throws the same error and the group stays usable.
std::vector<SliceLengths> agree(c10d::ProcessGroup& group, const ops::Call& call, Layout layout);

}  // namespace attnops::distributed

#pragma once

#include <vector>

#include "distributed/plan.h"
#include "ops/sequence/declarations.h"

namespace attnops::distributed {

namespace sequence = ops::sequence;

/// Whether a call in a ring may set this field.
bool ring_takes(std::string_view name);

/// Checks every rank's call, and gives the lengths of their slices. If one call is bad, or two
/// differ in anything else, every rank throws the same error and the group stays usable.
std::vector<SliceLengths> agree(c10d::ProcessGroup& group, const sequence::Call& call,
                                Layout layout);

}  // namespace attnops::distributed

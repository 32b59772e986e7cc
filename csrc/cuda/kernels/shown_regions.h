#pragma once

#include "cuda/arguments.h"

namespace attnops::cuda {

enum class Owner : uint8_t { Queries, Keys };

/// Finds what the dense mask hides, for a kernel whose blocks own `rows` rows. It finds nothing
/// where there is no mask, or too little to skip.
ShownRegions find_shown_regions(Device& device, const Arguments& arguments, Owner owner, int rows);

}  // namespace attnops::cuda

#pragma once

#include <cstdint>

#include "support/case.h"

namespace attnops::test {

/// A valid call with a random operator, dtype, shape, options, layouts and subset of gradients.
/// Sizes cluster around the kernels' vector, panel and tile edges. A seed always gives one case.
Case random_case(uint64_t seed);

}  // namespace attnops::test

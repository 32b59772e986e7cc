#pragma once

#include <vector>

#include "support/case.h"

namespace attnops::test {

/// Small padded calls: each option, shape, layout and subset of gradients. They suit every padded
/// operator that takes their rank, and every dtype.
std::vector<Case> padded_cases();

/// Small calls of attention_packed.
std::vector<Case> packed_cases();

/// Calls large enough to span several row blocks, and to be divided among threads in each way.
std::vector<Case> large_cases();

/// The small cases in every dtype, and under every operator that applies.
std::vector<Case> all_small_cases();

}  // namespace attnops::test

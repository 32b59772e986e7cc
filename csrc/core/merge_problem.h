#pragma once

#include <cstdint>

#include "core/view.h"

namespace attnops::core {

/// An attention result, or its gradient, with every axis before Dv taken as (batch..., head, row).
struct Attended {
  View out;
  View lse;  // one column, in the accumulation type
};

/// A validated merge_attention call.
struct MergeProblem {
  BatchShape batch_shape;
  int64_t batches = 0;
  int64_t heads = 0;
  int64_t queries = 0;
  int64_t value_depth = 0;
  int64_t part_count = 0;
  const Attended* parts = nullptr;
};

}  // namespace attnops::core

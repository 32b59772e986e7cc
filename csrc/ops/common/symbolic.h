#pragma once

#include <c10/core/SymBool.h>
#include <c10/core/SymInt.h>
#include <c10/core/SymIntArrayRef.h>

#include <algorithm>

// Questions about sizes that a tracer can always answer. A size that depends on data, as that of
// x[keep] does, has no value while it is traced, so comparing it with == is an error.
namespace attnops::ops {

/// False where that cannot be known. So a size that depends on data never broadcasts, as in ATen.
inline bool is_known_equal(const c10::SymInt& first, const c10::SymInt& second) {
  return TORCH_GUARD_OR_FALSE(first.sym_eq(second));
}

/// For a check. Where it cannot be known it is true, and the traced program asserts it as it runs.
inline bool holds(const c10::SymBool& condition) {
  return condition.expect_true(__FILE__, __LINE__);
}

inline bool holds_equal(const c10::SymInt& first, const c10::SymInt& second) {
  return holds(first.sym_eq(second));
}

inline bool holds_equal_sizes(c10::SymIntArrayRef first, c10::SymIntArrayRef second) {
  return std::ranges::equal(first, second, holds_equal);
}

inline bool broadcasts_to(const c10::SymInt& size, const c10::SymInt& full) {
  return is_known_equal(size, 1) || holds_equal(size, full);
}

}  // namespace attnops::ops

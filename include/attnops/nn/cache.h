#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "attnops/export.h"

// The state of step-by-step decoding. The caller owns a cache, and passes it to each step of one
// module. A step that fails leaves it as it was.
namespace attnops::nn {

/// An output and, if they were asked for, the attention weights that led to it.
struct Attended {
  at::Tensor output;
  at::Tensor weights;
};

/// Cross-attention's keys and values, which are projected once and shared by a source's beams.
struct ProjectedMemory {
  at::Tensor keys;     // (B, num_kv_heads, S, D)
  at::Tensor values;   // the same
  at::Tensor lengths;  // (B), or undefined
  at::Tensor mask;     // (B, S), or undefined
};

namespace detail {
struct RaggedRows;
}  // namespace detail

/// Self-attention's keys and values so far, for N rows that each have a length of their own. It
/// grows as the rows do. A copy is independent of it.
class ATTNOPS_API RaggedCache {
 public:
  /// That many empty rows, up to 2^24. `capacity` is a hint of how long they will get, up to 2^20.
  explicit RaggedCache(int64_t rows, int64_t capacity = 0);
  RaggedCache(const RaggedCache& other);
  /// Leaves `other` with no rows.
  RaggedCache(RaggedCache&& other) noexcept;
  RaggedCache& operator=(RaggedCache other);
  ~RaggedCache();

  /// How many positions each row holds.
  std::vector<int64_t> lengths() const;

  /// New row i is what was row rows[i]. `rows` is int32 or int64, of any length: a row that it
  /// leaves out is gone, and one that it repeats forks.
  void select(const at::Tensor& rows);
  /// `select` that must keep the number of rows, as a beam's step does.
  void reorder(const at::Tensor& rows);

  /// Adds a copy of the rows of `other`, a cache for the same module, after this one's.
  void append(const RaggedCache& other);

  /// Cuts each row that is longer back to `length`.
  void truncate(int64_t length);
  /// Cuts row i back to lengths[i], which it must have reached.
  void truncate(const at::Tensor& lengths);

 private:
  friend struct detail::RaggedRows;

  std::unique_ptr<detail::RaggedRows> state_;  // never null
};

/// That, and the memory of the source that each row decodes, which a row keeps wherever it moves.
/// `make_cache` gives N = B * beams rows: rows b * beams to (b + 1) * beams - 1 decode source b.
struct DecoderCache : RaggedCache {
  DecoderCache() : RaggedCache(0) {}
};

/// The same for a RecurrentEncoderDecoder, whose states take the place of keys and values.
struct RecurrentCache : RaggedCache {
  RecurrentCache() : RaggedCache(0) {}
};

}  // namespace attnops::nn

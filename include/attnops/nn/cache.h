#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "attnops/export.h"

// The state of step-by-step decoding. A module makes it, and the caller owns it and passes it to
// each step. It has N = B * beams rows: rows b * beams to (b + 1) * beams - 1 decode source b.
// A copy of a cache is independent of it.
//
// `reorder(rows)` makes row i continue from what was row rows[i], which must decode the same
// source. `rows` is (N), int32 or int64.
namespace attnops::nn {

/// An output and, if they were asked for, the attention weights that led to it.
struct Attended {
  at::Tensor output;
  at::Tensor weights;
};

/// Self-attention's keys and values so far, in buffers that are allocated once.
struct ATTNOPS_API KeyValueCache {
  KeyValueCache() = default;
  KeyValueCache(at::Tensor key_buffer, at::Tensor value_buffer, int64_t filled = 0)
      : keys(std::move(key_buffer)), values(std::move(value_buffer)), length(filled) {}
  KeyValueCache(const KeyValueCache& other);
  KeyValueCache(KeyValueCache&&) noexcept = default;
  KeyValueCache& operator=(const KeyValueCache& other) { return *this = KeyValueCache(other); }
  KeyValueCache& operator=(KeyValueCache&&) noexcept = default;

  at::Tensor keys;    // (N, num_kv_heads, capacity, D)
  at::Tensor values;  // the same
  /// How many positions are filled. Lowering it takes the last ones back.
  int64_t length = 0;

  void reorder(const at::Tensor& rows);
};

/// Cross-attention's keys and values, which are projected once and shared by a source's beams.
struct ProjectedMemory {
  at::Tensor keys;     // (B, num_kv_heads, S, D)
  at::Tensor values;   // the same
  at::Tensor lengths;  // (B), or undefined
  at::Tensor mask;     // (B, S), or undefined
};

struct DecoderLayerCache {
  KeyValueCache past;
  ProjectedMemory memory;
};

struct ATTNOPS_API DecoderCache {
  std::vector<DecoderLayerCache> layers;

  void reorder(const at::Tensor& rows);
};

struct ATTNOPS_API RecurrentCache {
  at::Tensor state;        // (N, hidden_size)
  at::Tensor summary;      // (N, hidden_size): the fixed context
  ProjectedMemory memory;  // if the model attends

  void reorder(const at::Tensor& rows);
};

namespace detail {
struct RaggedRows;
class RaggedStep;
}  // namespace detail

/// A LanguageModel's keys and values, with a length for each row. It grows as the rows do.
class ATTNOPS_API RaggedCache {
 public:
  /// That many empty rows, up to 2^24.
  explicit RaggedCache(int64_t rows);
  RaggedCache(const RaggedCache& other);
  /// Leaves `other` with no rows.
  RaggedCache(RaggedCache&& other) noexcept;
  RaggedCache& operator=(RaggedCache other) noexcept;
  ~RaggedCache();

  /// How many tokens each row holds.
  std::vector<int64_t> lengths() const;

  /// New row i is what was row rows[i]. `rows` is int32 or int64, of any length: a row that it
  /// leaves out is gone, and one that it repeats forks.
  void select(const at::Tensor& rows);

 private:
  friend class detail::RaggedStep;

  std::unique_ptr<detail::RaggedRows> state_;  // never null
};

}  // namespace attnops::nn

#pragma once

#include "attnops/nn/cache.h"
#include "nn/checks.h"
#include "nn/generation/placement.h"

namespace attnops::nn::detail {

/// What the rows of a cache read of their B sources. Its tensors are never written, so the copies
/// of a cache share them.
struct Sources {
  int64_t count = 0;
  std::vector<ProjectedMemory> memories;  // one for each layer that attends to them
  at::Tensor summaries;                   // (B, ...), of a recurrent model
};

/// What a cache holds. A row keeps its slot of the buffers for as long as it lives, so only one
/// that forks is copied.
struct RaggedRows {
  struct Row {
    int64_t slot = 0, length = 0;
    int64_t source = 0;
    int64_t prompt = 0;  // which it continues, during a search
  };
  /// Stands for the token of a position that was given as features.
  static constexpr int64_t kUnknownToken = -1;

  static RaggedRows& of(RaggedCache& cache) { return *cache.state_; }
  static const RaggedRows& of(const RaggedCache& cache) { return *cache.state_; }

  /// Empty rows, `beams` for each of the sources.
  void start(const Checks& checks, Sources all, int64_t beams, int64_t capacity_hint);
  bool is_blank() const;
  /// New row i is what was row parents[i].
  void select(const Indices& parents);
  /// Makes every buffer at least this large, and keeps what the rows hold.
  void reserve(int64_t least_slots, int64_t least_capacity);
  /// Moves what the rows hold to new buffers of exactly this size.
  void reallocate(int64_t new_slots, int64_t new_capacity);
  /// Copies what a row of `from`, which may be this, holds into a slot.
  void copy_row(const RaggedRows& from, const Row& row, int64_t slot);
  /// `count` slots, in order, that none of `live` or of the parked rows has. Adds slots as needed.
  Indices free_slots(const std::vector<Row>& live, int64_t count);

  std::vector<Row> rows;
  /// Rows that have left a search, and keep their slots until it ends. Steps pass over them.
  std::vector<Row> parked;
  int64_t slots = 0, capacity = 0;
  /// For each layer, (slots, 2 * num_kv_heads, capacity, D): the keys' heads, then the values'.
  /// They mean nothing while the cache is blank, and its first step makes them.
  std::vector<at::Tensor> buffers;
  /// For each slot, at least its row's tokens. A search's rules read them.
  std::vector<Indices> tokens;
  Sources sources;
};

/// An empty buffer for the heads of `like`, which is (any, heads, ..., D).
at::Tensor new_buffer(const at::Tensor& like, int64_t slots, int64_t capacity);

/// Those of `first`'s sources that `kept_first` names, then those of `second`'s. Both are for one
/// module. Shorter memories are padded.
Sources joined(const Sources& first, const Indices& kept_first, const Sources& second,
               const Indices& kept_second);

/// What a buffer or a memory (rows, heads, positions, D) holds at a position, for messages. Two
/// tensors with the same text can be joined.
std::string heads_text(const at::Tensor& stored);

}  // namespace attnops::nn::detail

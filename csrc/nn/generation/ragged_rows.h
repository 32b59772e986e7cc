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
  /// What a slot holds at one position.
  struct Entry {
    int64_t token;  // -1 if it was given as features
    /// Unique to the step that wrote it and to its row. So two slots with the same stamp at a
    /// position hold the same up to there.
    int64_t stamp;
  };

  /// They refuse a cache that is lent.
  static RaggedRows& of(RaggedCache& cache);
  static const RaggedRows& of(const RaggedCache& cache);
  /// Takes the state out of the caller's cache, so that no callback of a search can reach it.
  static RaggedCache borrow(RaggedCache& cache);
  static void give_back(RaggedCache& borrowed, RaggedCache& cache) noexcept {
    cache.state_.swap(borrowed.state_);
  }

  /// Empty rows, `beams` for each of the sources.
  void start(const Checks& checks, Sources all, int64_t beams, int64_t capacity_hint);
  bool is_blank() const;
  /// New row i is what was row parents[i].
  void select(const Indices& parents);
  /// Makes every buffer at least this large, and keeps what the rows hold.
  void reserve(int64_t least_slots, int64_t least_capacity);
  /// Gives empty buffers like these, of the present size, to slots that then hold nothing.
  void renew_buffers(std::vector<at::Tensor> like);
  /// A copy with just one slot for each row. No row is retired.
  RaggedRows compacted() const;
  /// Makes a slot hold what a row of `from`, which may be this, does. A beam's rows share all but
  /// their last few positions, and only those are copied.
  void copy_row(const RaggedRows& from, const Row& row, int64_t slot);
  /// `count` slots, in order, that none of `live` or of the retired rows has. Adds slots as needed.
  Indices free_slots(const std::vector<Row>& live, int64_t count);

  std::vector<Row> rows;
  /// Rows that have left a search, and keep their slots until it ends. Steps pass over them.
  std::vector<Row> retired;
  int64_t slots = 0, capacity = 0;
  /// For each layer, (slots, 2 * num_kv_heads, capacity, D): the keys' heads, then the values'.
  /// They mean nothing while the cache is blank, and its first step makes them.
  std::vector<at::Tensor> buffers;
  /// For each slot, what its buffers hold. That goes on past a row that was cut or dropped.
  std::vector<std::vector<Entry>> entries;
  Sources sources;
  bool is_lent = false;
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

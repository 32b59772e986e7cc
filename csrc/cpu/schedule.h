#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/problem.h"
#include "core/range.h"

// Divides a problem between threads. A schedule depends on the problem and the thread count alone,
// and no sum depends on which thread takes which chunk, so results repeat bit for bit.
namespace attnops::cpu {

/// Some real queries of one batch entry, in some heads, against some keys. Its rows are the
/// (head, query) pairs, head by head.
struct Block {
  int64_t batch = 0;
  core::Range heads;
  core::Range queries;
  core::Range keys;

  int64_t rows() const { return heads.size() * queries.size(); }
};

/// Up to this many rows, the backward pass writes its keys' gradients with no sums between.
constexpr int64_t kMostStreamedRows = 16;
/// With more rows, it pays to transpose keys and values that are stored by columns.
constexpr int64_t kMostRowsOnColumns = 2;
constexpr int64_t kMostBlockRows = 528;
/// In the backward pass, and on AMX.
constexpr int64_t kMostTileKeys = 256;

/// A block of rows stays in L2 while tiles of keys pass by. Each tile is packed once per block and
/// then meets the block a panel at a time; a panel's logits stay in L1.
struct Tiling {
  int64_t block_rows;
  int64_t panel_rows;
  int64_t tile_keys;  // whole dropout runs
};

/// No larger than the problem needs, so that small problems touch little memory.
Tiling choose_tiling(const core::Problem& problem, bool for_backward);

/// A block, or one of the `parts` consecutive tasks that share out a block's keys.
struct Task {
  Block block;
  double cost = 0;  // in multiply-adds, roughly
  int32_t part = 0;
  int32_t parts = 1;
  /// For a cell of a split group: that group's index, and the number of its block in the group.
  int32_t group = -1;
  int32_t turn = 0;

  bool is_cell() const { return group >= 0; }
};

/// A group of heads whose backward pass is cut into cells: blocks of rows, in parts by keys.
struct SplitGroup {
  Block whole;
  /// The group's nth tile of keys, counted from key 0, is entry first_tile + n of tile_turns.
  int64_t first_tile = 0;
};

struct Schedule {
  std::vector<Task> tasks;
  /// Chunk c, which one thread runs in order, is the tasks [chunk_bounds[c], chunk_bounds[c + 1]).
  /// A cell is a chunk of its own.
  std::vector<int64_t> chunk_bounds;
  int64_t threads = 1;
  /// The chunks of one queue run one after another, and so can add to the same sums. 0 for no
  /// queues.
  int64_t queues = 0;
  bool has_splits = false;
  std::vector<SplitGroup> split_groups;
  /// For each tile of a split group, the turns of the blocks that meet it.
  std::vector<core::Range> tile_turns;

  int64_t chunks() const { return std::ssize(chunk_bounds) - 1; }
  int64_t queue_of(int64_t chunk) const { return queues == 0 ? 0 : chunk % queues; }
};

/// Blocks of at most max_rows rows, split by keys where they are too few for the threads. A head's
/// last block ends at its last real query, and is there even if it is empty.
Schedule schedule_forward(const core::Problem& problem, int64_t max_rows);

/// As schedule_forward, but never split. With average_heads, a block spans all heads and has at
/// most max_rows queries.
Schedule schedule_weights(const core::Problem& problem, int64_t max_rows, bool average_heads);

struct BackwardSchedule {
  /// Run one after another: blocks that add to the same part of a large mask's gradient are in
  /// different waves. A task is a whole group of one batch entry, or a cell of one.
  std::vector<Schedule> waves;
  /// Whether each queue needs a mask gradient of its own instead.
  bool copies_mask_gradient = false;
};

BackwardSchedule schedule_backward(const core::Problem& problem, const core::Gradients& gradients,
                                   const Tiling& tiling);

class Patches;

/// For a grid, with a task for each patch. The backward pass has a wave for each colour, since its
/// tasks add to the gradients of their keys.
Schedule schedule_forward(const core::Problem& problem, const Patches& patches);
BackwardSchedule schedule_backward(const core::Problem& problem, const core::Gradients& gradients,
                                   const Patches& patches);

/// How many threads a job of this cost repays.
int64_t threads_for(double cost);

/// Calls visit(piece) for pieces of `block` with at most max_rows rows, and at least once. Heads
/// share a piece where they fit. Later queries come first, since under causality they cost most.
template <class Visit>
void for_each_piece(const Block& block, int64_t max_rows, const Visit& visit) {
  if (block.rows() <= max_rows) {
    visit(block);
    return;
  }
  const int64_t queries = block.queries.size();
  const int64_t head_step = std::max<int64_t>(1, max_rows / queries);
  const int64_t pieces = core::ceil_div(queries, max_rows);
  // Even pieces, in whole 6-row micro-tiles where that fits.
  const int64_t query_step = std::min(max_rows, core::round_up(core::ceil_div(queries, pieces), 6));
  for (int64_t head = block.heads.begin; head < block.heads.end; head += head_step) {
    for (int64_t first = core::round_down(queries - 1, query_step); first >= 0;
         first -= query_step) {
      Block piece = block;
      piece.heads = core::Range{head, head + head_step}.within(block.heads);
      piece.queries =
          core::Range{first, first + query_step}.shifted(block.queries.begin).within(block.queries);
      visit(piece);
    }
  }
}

}  // namespace attnops::cpu

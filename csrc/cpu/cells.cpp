#include "cpu/cells.h"

#include <cmath>

#include "cpu/task_cost.h"

namespace attnops::cpu {
namespace {

using core::Problem;
using core::Range;

/// Later queries first. In that order, the blocks that meet any one tile are consecutive.
std::vector<Block> row_blocks_of(const Block& whole, int64_t max_rows, bool keeps_heads) {
  Block cut = whole;
  if (keeps_heads) {
    cut.heads.end = cut.heads.begin + 1;
    max_rows = std::max<int64_t>(1, max_rows / whole.heads.size());
  }
  std::vector<Block> blocks;
  for_each_piece(cut, max_rows, [&](Block piece) {
    piece.heads = keeps_heads ? whole.heads : piece.heads;
    blocks.push_back(piece);
  });
  std::ranges::sort(blocks, {}, [](const Block& block) {
    return std::pair(-block.queries.begin, block.heads.begin);
  });
  return blocks;
}

}  // namespace

std::vector<Task> split_group(const Problem& problem, const Tiling& tiling, const Task& task,
                              int64_t wanted, Uncut uncut, Schedule& schedule) {
  const bool keeps_heads = uncut.heads;
  const Block& whole = task.block;
  const core::Sequence sequence = core::sequence_of(problem, whole.batch);
  const auto rows = static_cast<double>(whole.rows());
  const auto tile = static_cast<double>(tiling.tile_keys);
  const double keys = visible_pairs(problem, sequence, whole.queries) /
                      static_cast<double>(std::max<int64_t>(1, whole.queries.size()));
  // Without values, as for attention_weights, each part would read its rows' whole gradients.
  const bool splits_keys = problem.value_depth > 0 && !uncut.keys;
  // A cell reads its rows and packs its keys, which costs least at twice as many keys as rows.
  const double best_parts =
      std::clamp(std::sqrt(static_cast<double>(wanted) * keys / (2 * rows + 1)), 1.0,
                 splits_keys ? std::max(1.0, keys / tile) : 1.0);
  // Many threads take shorter blocks, so that each needs under 1 MiB.
  const int64_t most_rows = schedule.threads > 16 ? 264 : tiling.block_rows;
  const int64_t block_rows =
      std::min({std::max(kMinRows, core::round_up(std::llround(rows * best_parts) / wanted, 6)),
                most_rows, tiling.block_rows});
  if (keeps_heads && whole.heads.size() > tiling.block_rows) {
    return {task};
  }
  const std::vector<Block> blocks = row_blocks_of(whole, block_rows, keeps_heads);
  const auto parts = static_cast<double>(core::ceil_div(wanted, std::ssize(blocks)));
  const int64_t part_keys =
      parts == 1 || !splits_keys
          ? whole.keys.end + 1
          : std::max<int64_t>(1, std::llround(keys / parts / tile)) * tiling.tile_keys;
  if (blocks.size() == 1 && whole.keys.end <= part_keys) {
    return {task};
  }

  const SplitGroup group{whole,
                         std::ssize(schedule.tile_turns) - whole.keys.begin / tiling.tile_keys};
  if (!whole.keys.empty()) {
    schedule.tile_turns.resize(group.first_tile + core::ceil_div(whole.keys.end, tiling.tile_keys));
  }
  std::vector<Task> cells;
  for (int32_t turn = 0; turn < std::ssize(blocks); ++turn) {
    Task cell = task_for(problem, sequence, blocks[turn]);
    const Range seen = cell.block.keys;
    const int64_t first_part = seen.begin / part_keys;
    const double cost = cell.cost;
    cell.group = static_cast<int32_t>(schedule.split_groups.size());
    cell.turn = turn;
    cell.parts =
        seen.empty() ? 1 : static_cast<int32_t>(core::ceil_div(seen.end, part_keys) - first_part);
    for (; cell.part < cell.parts; ++cell.part) {
      cell.block.keys =
          Range{0, part_keys}.shifted((first_part + cell.part) * part_keys).within(seen);
      cell.cost = cost * static_cast<double>(cell.block.keys.size() + 1) /
                  static_cast<double>(seen.size() + cell.parts);
      cells.push_back(cell);
    }
    for (int64_t index = seen.begin / tiling.tile_keys;
         !seen.empty() && index * tiling.tile_keys < seen.end; ++index) {
      Range& turns = schedule.tile_turns[group.first_tile + index];
      turns = turns.hull({turn, turn + 1});
    }
  }
  schedule.split_groups.push_back(group);
  return cells;
}

}  // namespace attnops::cpu

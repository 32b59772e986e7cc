#pragma once

#include "cpu/schedule.h"

namespace attnops::cpu {

/// What each cell must have all of: the group's heads, or the keys of its rows.
struct Uncut {
  bool heads, keys;
};

/// Cuts a whole group's backward pass into about `wanted` cells, and enters it in `schedule`. The
/// grid is the same for all of its blocks. Cells that run at the same time then reach each tile
/// together, and none waits long for its turn to add to it. Returns the task itself if it cannot be
/// cut.
std::vector<Task> split_group(const core::Problem& problem, const Tiling& tiling, const Task& task,
                              int64_t wanted, Uncut uncut, Schedule& schedule);

}  // namespace attnops::cpu

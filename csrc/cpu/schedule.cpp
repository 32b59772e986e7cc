#include "cpu/schedule.h"

#include <cmath>
#include <unordered_map>

#include "core/dropout.h"
#include "core/sequence.h"
#include "cpu/aten_runtime.h"

namespace attnops::cpu {
namespace {

using core::Problem;
using core::Range;

/// Work of a few microseconds: less does not repay waking a thread, or joining partial results.
constexpr double kCostPerThread = 1e5;
constexpr double kCostPerPart = 1e6;
/// Threads take chunks as they come free, which evens out masks and busy cores.
constexpr int64_t kChunksPerThread = 32;
constexpr int64_t kMinKeysPerPart = 128;
constexpr int64_t kMinRows = 48;
constexpr int64_t kMaxCopiedMaskElements = 1 << 18;
constexpr int64_t kSpareLaneBytes = 1 << 16;

/// The (query, key) pairs that `queries` see, estimated from the first, middle and last of them.
double visible_pairs(const Problem& problem, const core::Sequence& sequence, Range queries) {
  if (queries.empty()) {
    return 0;
  }
  const core::Band band = sequence.band(problem.window);
  const auto seen_by = [&](int64_t query) { return band.seen_by(0, query).size(); };
  const int64_t samples = seen_by(queries.begin) + 2 * seen_by((queries.begin + queries.end) / 2) +
                          seen_by(queries.end - 1);
  return static_cast<double>(samples) * static_cast<double>(queries.size()) / 4;
}

Task task_for(const Problem& problem, const core::Sequence& sequence, Block block) {
  constexpr double kSoftmaxCost = 16;   // per pair
  constexpr double kTransferCost = 12;  // per element of a row that is read or written
  block.keys = core::visible_keys(problem, sequence, block.queries);
  const double width = static_cast<double>(problem.depth + problem.value_depth) + kSoftmaxCost;
  const double pairs =
      visible_pairs(problem, sequence, block.queries) * static_cast<double>(block.heads.size());
  const auto rows_moved = static_cast<double>(block.rows() + block.keys.size() + 1);
  return {block, width * (pairs + kTransferCost * rows_moved)};
}

double total_cost(const std::vector<Task>& tasks) {
  double total = 0;
  for (const Task& task : tasks) {
    total += task.cost;
  }
  return total;
}

/// Every run of `heads` heads of every batch entry, in pieces of at most max_rows rows.
std::vector<Task> list_tasks(const Problem& problem, int64_t heads, int64_t max_rows) {
  std::vector<Task> tasks;
  tasks.reserve(problem.batches * (problem.heads / heads));
  for (int64_t batch = 0; batch < problem.batches; ++batch) {
    const core::Sequence sequence = core::sequence_of(problem, batch);
    const auto first = std::ssize(tasks);
    for_each_piece(
        {batch, {0, heads}, {0, sequence.queries}, {}}, max_rows,
        [&](const Block& piece) { tasks.push_back(task_for(problem, sequence, piece)); });
    const auto last = std::ssize(tasks);
    for (int64_t head = heads; head < problem.heads; head += heads) {
      for (auto index = first; index < last; ++index) {
        Task task = tasks[index];
        task.block.heads = task.block.heads.shifted(head);
        tasks.push_back(task);
      }
    }
  }
  return tasks;
}

/// Whether threads that take these tasks as they come free would finish at about the same time.
bool balances(const std::vector<Task>& tasks, int64_t threads) {
  const auto [cheapest, dearest] = std::ranges::minmax_element(tasks, {}, &Task::cost);
  return dearest->cost * static_cast<double>(8 * threads) <= total_cost(tasks) ||
         (cheapest->cost >= 0.9 * dearest->cost && std::ssize(tasks) % threads == 0);
}

/// Row blocks as large as the threads allow, since each block packs its keys anew.
std::vector<Task> list_row_blocks(const Problem& problem, int64_t max_rows, bool all_heads,
                                  bool may_split) {
  const auto list = [&](int64_t rows) {
    if (!all_heads) {
      return list_tasks(problem, problem.group, rows);
    }
    Problem one_head = problem;
    one_head.heads = 1;
    std::vector<Task> tasks = list_tasks(one_head, 1, rows);
    for (Task& task : tasks) {
      task.block.heads = {0, problem.heads};
      task.cost *= static_cast<double>(problem.heads);
    }
    return tasks;
  };
  std::vector<Task> tasks = list(max_rows);
  const int64_t threads = threads_for(total_cost(tasks));
  // Long rows are better split by keys than made very few.
  const int64_t least_rows = may_split && tasks[0].block.keys.size() >= 1024 ? 128 : kMinRows;
  while (max_rows >= 2 * least_rows && threads > 1 && !balances(tasks, threads)) {
    max_rows /= 2;
    tasks = list(max_rows);
  }
  return tasks;
}

/// Equal runs of keys. The cuts fall between dropout runs, where key tiles may start.
std::vector<Task> split_keys(const Task& task, int64_t parts) {
  const Range keys = task.block.keys;
  parts = core::clamp(keys.size() / kMinKeysPerPart, 1, parts);
  const auto cut = [&](int64_t part) {
    const int64_t key = keys.begin + keys.size() * part / parts;
    return part == 0 || part == parts ? key : core::round_down(key, core::kDropoutRun);
  };
  std::vector<Task> result(parts, task);
  for (int64_t part = 0; part < parts; ++part) {
    result[part].block.keys = {cut(part), cut(part + 1)};
    result[part].cost = task.cost / static_cast<double>(parts);
    result[part].part = static_cast<int32_t>(part);
    result[part].parts = static_cast<int32_t>(parts);
  }
  return result;
}

/// About `wanted` cells, on a grid that is the same for all of the group's blocks. Cells that run
/// at the same time then reach each tile together, and none waits long for its turn to add to it.
std::vector<Task> split_group(const Problem& problem, const Tiling& tiling, const Task& task,
                              int64_t wanted, Schedule& schedule) {
  const Block& whole = task.block;
  const core::Sequence sequence = core::sequence_of(problem, whole.batch);
  const auto rows = static_cast<double>(whole.rows());
  const auto tile = static_cast<double>(tiling.tile_keys);
  const double keys = visible_pairs(problem, sequence, whole.queries) /
                      static_cast<double>(std::max<int64_t>(1, whole.queries.size()));
  // A cell reads its rows and packs its keys, which costs least at twice as many keys as rows.
  const double best_parts =
      std::clamp(std::sqrt(static_cast<double>(wanted) * keys / (2 * rows + 1)), 1.0,
                 std::max(1.0, keys / tile));
  // Many threads take shorter blocks, so that each needs under 1 MiB.
  const int64_t most_rows = schedule.threads > 16 ? 264 : tiling.block_rows;
  const int64_t block_rows =
      std::min({std::max(kMinRows, core::round_up(std::llround(rows * best_parts) / wanted, 6)),
                most_rows, tiling.block_rows});
  std::vector<Block> blocks;
  for_each_piece(whole, block_rows, [&](const Block& piece) { blocks.push_back(piece); });
  // In this order, the blocks that meet any one tile are consecutive.
  std::ranges::stable_sort(blocks, std::greater(),
                           [](const Block& block) { return block.queries.begin; });
  const auto parts = static_cast<double>(core::ceil_div(wanted, std::ssize(blocks)));
  const int64_t part_keys =
      parts == 1 ? whole.keys.end + 1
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

/// Splits the tasks that would leave threads idle, with split(task, about this many parts).
template <class SplitTask>
void balance(Schedule& schedule, const SplitTask& split) {
  if (schedule.threads == 1 || balances(schedule.tasks, schedule.threads)) {
    return;
  }
  // Each part repeats some work, so there are no more of them than an even finish needs.
  const double total = total_cost(schedule.tasks);
  const int64_t shares_per_thread =
      core::clamp(schedule.threads / 2, std::min<int64_t>(4, std::ssize(schedule.tasks)), 8);
  const auto shares = static_cast<double>(schedule.threads * shares_per_thread);
  std::vector<Task> tasks;
  for (const Task& task : schedule.tasks) {
    const auto wanted = static_cast<int64_t>(
        std::min(std::ceil(task.cost / total * shares - 0.01), task.cost / kCostPerPart));
    if (wanted < 2) {
      tasks.push_back(task);
      continue;
    }
    const std::vector<Task> parts = split(task, wanted);
    tasks.insert(tasks.end(), parts.begin(), parts.end());
    schedule.has_splits |= parts.size() > 1;
  }
  schedule.tasks = std::move(tasks);
}

/// At most `chunks` runs of about equal cost, cut further around each cell.
void cut_into_chunks(Schedule& schedule, int64_t chunks) {
  const double chunk_cost = total_cost(schedule.tasks) / static_cast<double>(chunks);
  double done = 0;
  int64_t current = -1;
  for (int64_t index = 0; index < std::ssize(schedule.tasks); ++index) {
    const double cost = schedule.tasks[index].cost;
    const auto chunk = std::min(static_cast<int64_t>((done + cost / 2) / chunk_cost), chunks - 1);
    if (const bool is_cell = schedule.tasks[index].is_cell(); is_cell || chunk != current) {
      schedule.chunk_bounds.push_back(index);
      current = is_cell ? -1 : chunk;
    }
    done += cost;
  }
  schedule.chunk_bounds.push_back(std::ssize(schedule.tasks));
}

Schedule unchunked(std::vector<Task> tasks) {
  Schedule schedule;
  schedule.threads = threads_for(total_cost(tasks));
  schedule.tasks = std::move(tasks);
  return schedule;
}

/// The nth task to touch a slice of the mask's gradient goes in wave n.
std::vector<std::vector<Task>> separate_mask_writers(const Problem& problem, const core::View& mask,
                                                     const std::vector<Task>& tasks) {
  std::vector<std::vector<Task>> waves;
  std::unordered_map<int64_t, size_t> writers;
  for (const Task& task : tasks) {
    const size_t wave =
        writers[mask.offset(problem.batch_shape, task.block.batch, task.block.heads.begin)]++;
    waves.resize(std::max(waves.size(), wave + 1));
    waves[wave].push_back(task);
  }
  return waves;
}

}  // namespace

Tiling choose_tiling(const Problem& problem, bool for_backward) {
  const int64_t rows = std::max<int64_t>(1, problem.group * problem.queries);
  const int64_t keys = core::round_up(std::max<int64_t>(1, problem.keys), core::kDropoutRun);
  // A tile's packed keys and values, and their gradients, share L2 with the block's rows.
  constexpr int64_t kTileBytes = 256 << 10;
  const int64_t key_bytes = (problem.dtype() == core::DType::Float64 ? 8 : 4) *
                            std::max<int64_t>(1, problem.depth + problem.value_depth);
  const int64_t fitting = core::round_down(kTileBytes / key_bytes, core::kDropoutRun);
  const int64_t tile_keys = std::min(keys, core::clamp(fitting, 64, 256));
  // The backward pass sums over a panel's rows, and needs more of them to repay each store.
  const int64_t panel_rows = for_backward || tile_keys <= 128 ? 48 : 24;
  return {std::min<int64_t>(528, rows), std::min(panel_rows, rows), tile_keys};
}

int64_t threads_for(double cost) {
  return static_cast<int64_t>(
      std::clamp(cost / kCostPerThread, 1.0, static_cast<double>(available_threads())));
}

Schedule schedule_forward(const Problem& problem, int64_t max_rows) {
  Schedule schedule =
      unchunked(list_row_blocks(problem, max_rows, /*all_heads=*/false, /*may_split=*/true));
  balance(schedule, split_keys);
  cut_into_chunks(schedule, kChunksPerThread * schedule.threads);
  return schedule;
}

Schedule schedule_weights(const Problem& problem, int64_t max_rows, bool average_heads) {
  Schedule schedule =
      unchunked(list_row_blocks(problem, max_rows, average_heads, /*may_split=*/false));
  cut_into_chunks(schedule, kChunksPerThread * schedule.threads);
  return schedule;
}

BackwardSchedule schedule_backward(const Problem& problem, const core::Gradients& gradients,
                                   const Tiling& tiling) {
  BackwardSchedule result;
  std::vector<std::vector<Task>> waves(1);
  waves[0] = list_tasks(problem, problem.group, INT64_MAX);
  if (const core::View& mask = gradients.mask) {
    // With a broadcast query or key axis, even the parts of one block would collide.
    result.copies_mask_gradient = gradients.mask_elements <= kMaxCopiedMaskElements ||
                                  mask.first.row_stride == 0 || mask.first.column_stride == 0;
    if (!result.copies_mask_gradient) {
      waves = separate_mask_writers(problem, mask, waves[0]);
    }
  }
  const int64_t lane_bytes =
      8 * (gradients.score_weight_elements + gradients.relative_bias_elements +
           (result.copies_mask_gradient ? gradients.mask_elements : 0));
  for (std::vector<Task>& tasks : waves) {
    Schedule& schedule = result.waves.emplace_back(unchunked(std::move(tasks)));
    balance(schedule, [&](const Task& task, int64_t parts) {
      return split_group(problem, tiling, task, parts, schedule);
    });
    const bool has_lane_each = lane_bytes > 0 && !schedule.has_splits;
    cut_into_chunks(schedule, (has_lane_each ? 1 : kChunksPerThread) * schedule.threads);
    if (lane_bytes > 0) {
      // With spare lanes, a slow chunk holds up no other.
      const int64_t lanes_per_thread = core::clamp(kSpareLaneBytes / lane_bytes, 1, 4);
      schedule.lanes = std::min(schedule.chunks(), lanes_per_thread * schedule.threads);
    }
  }
  return result;
}

}  // namespace attnops::cpu

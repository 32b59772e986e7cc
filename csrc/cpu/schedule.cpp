#include "cpu/schedule.h"

#include <cmath>
#include <unordered_map>

#include "core/dropout.h"
#include "core/sequence.h"
#include "cpu/aten_runtime.h"
#include "cpu/cells.h"
#include "cpu/patches.h"
#include "cpu/task_cost.h"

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
constexpr int64_t kStreamedTileKeys = 1024;
constexpr int64_t kWindowRows = 240;
constexpr int64_t kMaxCopiedMaskElements = 1 << 18;
constexpr int64_t kSpareQueueBytes = 1 << 16;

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
        const bool has_own_lists = problem.programs.blocks.heads > 1;
        tasks.push_back(has_own_lists ? task_for(problem, sequence, task.block) : task);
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
  // Within a chunk, a thread can fetch its next task's inputs.
  chunks = schedule.threads == 1 ? 1 : chunks;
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

/// Chunks of a backward pass, and queues if they add to sums of this size.
void share_queues(Schedule& schedule, int64_t queue_bytes) {
  const bool has_queue_each = queue_bytes > 0 && !schedule.has_splits;
  cut_into_chunks(schedule, (has_queue_each ? 1 : kChunksPerThread) * schedule.threads);
  if (queue_bytes > 0) {
    // With spare queues, a slow chunk holds up no other.
    const int64_t queues_per_thread = core::clamp(kSpareQueueBytes / queue_bytes, 1, 4);
    schedule.queues = std::min(schedule.chunks(), queues_per_thread * schedule.threads);
  }
}

/// Calls visit(patch, task) for each group of heads of each patch. A patch's heads are neighbours
/// in memory, so they run one after another.
template <class Visit>
void for_each_patch_task(const Problem& problem, const Patches& patches, int64_t max_rows,
                         const Visit& visit) {
  const int64_t kernel = problem.neighborhood.axes[patches.axes[Patch::kAlong]].kernel;
  for (int64_t number = 0; number < patches.count(); ++number) {
    const Patch patch = patches.at(number);
    const int64_t seen = std::min(patch.keys(), patch.keys_across() * kernel);
    for (int64_t head = 0; head < problem.heads; head += problem.group) {
      const Block whole{
          number, {head, head + problem.group}, {0, patch.queries()}, {0, patch.keys()}};
      for_each_piece(whole, max_rows, [&](const Block& block) {
        visit(patch,
              Task{block, cost_of(problem, block, static_cast<double>(block.rows() * seen))});
      });
    }
  }
}

}  // namespace

Tiling choose_tiling(const Problem& problem, bool for_backward) {
  const int64_t rows = std::max<int64_t>(1, problem.group * problem.queries);
  const int64_t keys = core::round_up(std::max<int64_t>(1, problem.keys), core::kDropoutRun);
  // A tile's packed keys and values, and their gradients, share L2 with the block's rows.
  constexpr int64_t kTileBytes = 256 << 10;
  const int64_t key_bytes = (problem.dtype() == core::DType::Float64 ? 8 : 4) *
                            std::max<int64_t>(1, problem.depth + problem.value_depth);
  // With few rows, a backward pass mostly moves its sums, and short ones stay in L1 as it does.
  const bool is_plain_dot = problem.score == core::Score::Dot && !problem.programs;
  const bool moves_tiles =
      for_backward && rows <= 64 && keys > 256 && !(is_plain_dot && rows <= kMostStreamedRows);
  const int64_t fitting =
      core::round_down((moves_tiles ? kTileBytes / 8 : kTileBytes) / key_bytes, core::kDropoutRun);
  // Under a window, one tile can hold all of a block's keys. Each panel then has one softmax.
  if (const int64_t reach = problem.window.left + problem.window.right;
      !for_backward && reach <= 512 && key_bytes <= 1024 && problem.queries > kWindowRows) {
    return {
        kWindowRows, 24,
        std::min(keys, core::round_up(kWindowRows + reach, core::kDropoutRun) + core::kDropoutRun)};
  }
  // A few rows pack nothing, and on a short tile their softmax does little but start and end.
  const auto reads_in_place = [&](const core::View& view) {
    return !view || view.first.column_stride == 1 ||
           (view.first.row_stride == 1 && rows <= kMostRowsOnColumns);
  };
  // The backward pass shares out whole tiles.
  const bool feeds_threads =
      !for_backward || problem.batches * problem.heads / problem.group * keys >=
                           kStreamedTileKeys * available_threads();
  const bool only_streams = rows <= 4 && is_plain_dot && feeds_threads &&
                            reads_in_place(problem.key) && reads_in_place(problem.value);
  const int64_t tile_keys =
      std::min(keys, only_streams ? kStreamedTileKeys : core::clamp(fitting, 64, kMostTileKeys));
  // The backward pass sums over a panel's rows, and needs more of them to repay each store.
  const int64_t panel_rows = for_backward || tile_keys <= 128 ? 48 : 24;
  // With few keys there is little to pack again, and wide rows are better kept in L1.
  const bool moves_rows = keys == core::kDropoutRun && key_bytes >= 1024;
  const int64_t block_rows = std::min<int64_t>(rows, !moves_rows        ? kMostBlockRows
                                                     : key_bytes < 2048 ? 48
                                                                        : 24);
  return {block_rows, std::min(panel_rows, block_rows), tile_keys};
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
  // Heads that add to the same elements of the one mask gradient must stay in one cell. Equal runs
  // of keys would not share out the blocks that are listed.
  Uncut uncut{gradients.mask && !result.copies_mask_gradient && gradients.mask.head_stride == 0,
              static_cast<bool>(problem.programs.blocks)};
  if (const core::CapturedGradients& captured = gradients.captured; captured.has_own_sums) {
    // They are written as a mask with these axes would be.
    const core::View slices{
        {}, captured.owners.head ? 1 : 0, {captured.owners.batch ? problem.heads : 0}};
    waves = separate_mask_writers(problem, slices, waves[0]);
    uncut = {.heads = !captured.owners.head, .keys = true};
  }
  const int64_t queue_bytes = 8 * (gradients.score_weight_elements +
                                   gradients.relative_bias_elements + gradients.captured.elements +
                                   (result.copies_mask_gradient ? gradients.mask_elements : 0));
  for (std::vector<Task>& tasks : waves) {
    Schedule& schedule = result.waves.emplace_back(unchunked(std::move(tasks)));
    balance(schedule, [&](const Task& task, int64_t parts) {
      return split_group(problem, tiling, task, parts, uncut, schedule);
    });
    share_queues(schedule, queue_bytes);
  }
  return result;
}

Schedule schedule_forward(const Problem& problem, const Patches& patches) {
  std::vector<Task> tasks;
  for_each_patch_task(problem, patches, patches.tiling.block_rows,
                      [&](const Patch&, const Task& task) { tasks.push_back(task); });
  Schedule schedule = unchunked(std::move(tasks));
  cut_into_chunks(schedule, kChunksPerThread * schedule.threads);
  return schedule;
}

BackwardSchedule schedule_backward(const Problem& problem, const core::Gradients& gradients,
                                   const Patches& patches) {
  const bool adds_to_keys = gradients.key || gradients.value;
  std::vector<std::vector<Task>> waves(adds_to_keys ? patches.colours() : 1);
  for_each_patch_task(problem, patches, INT64_MAX, [&](const Patch& patch, const Task& task) {
    waves[adds_to_keys ? patches.colour_of(patch) : 0].push_back(task);
  });
  BackwardSchedule result;
  for (std::vector<Task>& tasks : waves) {
    if (!tasks.empty()) {
      share_queues(result.waves.emplace_back(unchunked(std::move(tasks))),
                   8 * (gradients.score_weight_elements + gradients.relative_bias_elements));
    }
  }
  return result;
}

}  // namespace attnops::cpu

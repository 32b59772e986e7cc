#include "cpu/schedule.h"

#include <cmath>
#include <unordered_map>

#include "core/dropout.h"
#include "core/sequence.h"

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
constexpr int64_t kMinQueriesPerPart = 24;
constexpr int64_t kMaxCopiedMaskElements = 1 << 18;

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
         (cheapest->cost == dearest->cost && std::ssize(tasks) % threads == 0);
}

/// Row blocks as large as the threads allow, since each block packs its keys anew.
std::vector<Task> list_row_blocks(const Problem& problem, int64_t max_rows, bool all_heads) {
  constexpr int64_t kMinRows = 48;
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
  while (max_rows >= 2 * kMinRows && threads > 1 && !balances(tasks, threads)) {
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
    result[part].split = Split::Keys;
  }
  return result;
}

/// Runs of queries that see equally many pairs.
std::vector<Task> split_queries(const Problem& problem, const Task& task, int64_t parts) {
  constexpr int64_t kStep = 6;
  const core::Sequence sequence = core::sequence_of(problem, task.block.batch);
  const Range queries = task.block.queries;
  parts = core::clamp(queries.size() / kMinQueriesPerPart, 1, parts);
  const auto work_at = [&](int64_t query) {
    return 1 + visible_pairs(problem, sequence, Range{query, query + kStep}.within(queries));
  };
  double total = 0;
  for (int64_t query = queries.begin; query < queries.end; query += kStep) {
    total += work_at(query);
  }
  std::vector<Task> result;
  Block block = task.block;
  double done = 0;
  for (int64_t query = queries.begin; query < queries.end; query += kStep) {
    done += work_at(query);
    block.queries.end = std::min(query + kStep, queries.end);
    const double share = static_cast<double>(result.size() + 1) / static_cast<double>(parts);
    if (done >= total * share || block.queries.end == queries.end) {
      result.push_back(task_for(problem, sequence, block));
      result.back().split = Split::Queries;
      block.queries.begin = block.queries.end;
    }
  }
  return result;
}

/// Splits the tasks that would leave threads idle, with split(task, at most this many parts).
template <class SplitTask>
void balance(Schedule& schedule, const SplitTask& split) {
  if (schedule.threads == 1 || balances(schedule.tasks, schedule.threads)) {
    return;
  }
  // Each part holds partial sums, so there are no more of them than an even finish needs.
  const double total = total_cost(schedule.tasks);
  const auto threads = static_cast<double>(schedule.threads);
  const double shares = threads * std::min(4.0, static_cast<double>(schedule.tasks.size()));
  std::vector<Task> tasks;
  for (const Task& task : schedule.tasks) {
    const auto wanted = static_cast<int64_t>(
        std::min(std::ceil(task.cost / total * shares - 0.01), task.cost / kCostPerPart));
    std::vector<Task> parts = wanted > 1 ? split(task, wanted) : std::vector<Task>();
    if (parts.size() < 2) {
      tasks.push_back(task);
      continue;
    }
    for (int32_t part = 0; part < std::ssize(parts); ++part) {
      parts[part].part = part;
      parts[part].parts = static_cast<int32_t>(parts.size());
      tasks.push_back(parts[part]);
    }
    schedule.has_splits = true;
  }
  schedule.tasks = std::move(tasks);
}

/// At most `chunks` runs of about equal cost.
void cut_into_chunks(Schedule& schedule, int64_t chunks) {
  const double chunk_cost = total_cost(schedule.tasks) / static_cast<double>(chunks);
  double done = 0;
  int64_t current = -1;
  schedule.chunk_bounds.clear();
  for (int64_t index = 0; index < std::ssize(schedule.tasks); ++index) {
    const double cost = schedule.tasks[index].cost;
    const auto chunk = std::min(static_cast<int64_t>((done + cost / 2) / chunk_cost), chunks - 1);
    if (chunk != current) {
      schedule.chunk_bounds.push_back(index);
      current = chunk;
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

int64_t threads_for(double cost) {
  return static_cast<int64_t>(
      std::clamp(cost / kCostPerThread, 1.0, static_cast<double>(available_threads())));
}

Schedule schedule_forward(const Problem& problem, int64_t max_rows) {
  Schedule schedule = unchunked(list_row_blocks(problem, max_rows, false));
  balance(schedule, split_keys);
  cut_into_chunks(schedule, kChunksPerThread * schedule.threads);
  return schedule;
}

Schedule schedule_weights(const Problem& problem, int64_t max_rows, bool average_heads) {
  Schedule schedule = unchunked(list_row_blocks(problem, max_rows, average_heads));
  cut_into_chunks(schedule, kChunksPerThread * schedule.threads);
  return schedule;
}

BackwardSchedule schedule_backward(const Problem& problem, const core::Gradients& gradients) {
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
  const bool chunks_hold_sums = result.copies_mask_gradient || gradients.score_weight != nullptr ||
                                gradients.relative_bias != nullptr;
  // Parts by queries each hold key and value gradients; parts by keys, query gradients.
  const auto split = [&](const Task& task, int64_t parts) {
    return 4 * task.block.queries.size() <= task.block.keys.size()
               ? split_keys(task, parts)
               : split_queries(problem, task, parts);
  };
  for (std::vector<Task>& tasks : waves) {
    Schedule& schedule = result.waves.emplace_back(unchunked(std::move(tasks)));
    balance(schedule, split);
    cut_into_chunks(schedule, (chunks_hold_sums ? 1 : kChunksPerThread) * schedule.threads);
  }
  return result;
}

}  // namespace attnops::cpu

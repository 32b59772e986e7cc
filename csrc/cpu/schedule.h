#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "core/problem.h"
#include "core/range.h"
#include "cpu/aten_runtime.h"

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

enum class Split : uint8_t { None, Queries, Keys };

/// A block, or one of the `parts` consecutive tasks that a block was split into.
struct Task {
  Block block;
  double cost = 0;  // in multiply-adds, roughly
  Split split = Split::None;
  int32_t part = 0;
  int32_t parts = 1;
};

struct Schedule {
  std::vector<Task> tasks;
  /// Chunk c, which one thread runs in order, is the tasks [chunk_bounds[c], chunk_bounds[c + 1]).
  std::vector<int64_t> chunk_bounds = {0};
  int64_t threads = 1;
  bool has_splits = false;

  int64_t chunks() const { return std::ssize(chunk_bounds) - 1; }
};

/// Blocks of at most max_rows rows, split by keys where they are too few for the threads. A head's
/// last block ends at its last real query, and is there even if it is empty.
Schedule schedule_forward(const core::Problem& problem, int64_t max_rows);

/// As schedule_forward, but never split. With average_heads, a block spans all heads and has at
/// most max_rows queries.
Schedule schedule_weights(const core::Problem& problem, int64_t max_rows, bool average_heads);

struct BackwardSchedule {
  /// Run one after another: blocks that add to the same part of a large mask's gradient are in
  /// different waves. A block is a whole group of one batch entry.
  std::vector<Schedule> waves;
  /// Whether each chunk needs a mask gradient of its own instead.
  bool copies_mask_gradient = false;
};

BackwardSchedule schedule_backward(const core::Problem& problem, const core::Gradients& gradients);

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

struct Turn {
  const Task& task;  // an element of Schedule::tasks
  int64_t chunk;
  const Block* next;  // what this thread does next, if that is known
};

/// Each thread builds one worker, with its scratch memory, and calls `step` of it on each turn.
template <class MakeWorker, class Worker = std::invoke_result_t<MakeWorker>>
void execute(const Schedule& schedule, const MakeWorker& make_worker,
             void (Worker::*step)(const Turn&) = &Worker::run) {
  std::atomic<int64_t> next_chunk = 0;
  run_on_threads(std::min(schedule.threads, schedule.chunks()), [&] {
    auto worker = make_worker();
    for (int64_t chunk = next_chunk++; chunk < schedule.chunks(); chunk = next_chunk++) {
      for (int64_t t = schedule.chunk_bounds[chunk]; t < schedule.chunk_bounds[chunk + 1]; ++t) {
        const bool is_last = t + 1 == schedule.chunk_bounds[chunk + 1];
        (worker.*
         step)(Turn{schedule.tasks[t], chunk, is_last ? nullptr : &schedule.tasks[t + 1].block});
      }
    }
  });
}

/// Collects the partial results of split blocks. Whoever finishes a block's last part joins them.
template <class Partial>
class Rendezvous {
 public:
  explicit Rendezvous(const Schedule& schedule)
      : first_task_(schedule.tasks.data()),
        partials_(schedule.has_splits ? schedule.tasks.size() : 0),
        arrivals_(partials_.size()) {}

  /// All the block's partials in the order of their parts, or none while some are outstanding.
  std::vector<Partial> arrive(const Task& task, Partial partial) {
    const int64_t first = &task - first_task_ - task.part;
    partials_[first + task.part] = std::move(partial);
    if (++arrivals_[first] < task.parts) {
      return {};
    }
    const auto begin = std::make_move_iterator(partials_.begin() + first);
    return {begin, begin + task.parts};
  }

 private:
  const Task* first_task_;
  std::vector<Partial> partials_;
  std::vector<std::atomic<int32_t>> arrivals_;
};

}  // namespace attnops::cpu

#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <type_traits>
#include <vector>

#include "cpu/schedule.h"

namespace attnops::cpu {

/// The threads that run one schedule. They take its chunks in order, and a chunk only ever waits
/// for earlier ones. So the schedule ends on any number of threads, one included.
class Crew {
 public:
  explicit Crew(const Schedule& schedule);

  /// Calls `work` on each thread. If one throws, the others stop waiting and this throws the same.
  void run(const std::function<void()>& work);

  /// The next chunk, once its queue is free, or the number of chunks if none is left.
  int64_t start_chunk();
  void end_chunk(int64_t chunk);

  void wait_until(const std::function<bool()>& is_ready) const;

  /// Places for partial sums that are handed in before their turn. Few, to bound their memory.
  bool take_place();
  void return_place() { ++free_places_; }

 private:
  const Schedule& schedule_;
  std::atomic<int64_t> next_chunk_ = 0;
  std::vector<std::atomic<int64_t>> ended_in_queue_;  // empty if no two chunks share a queue
  std::atomic<int64_t> free_places_;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_;
};

struct Turn {
  const Task& task;  // an element of Schedule::tasks
  int64_t queue;
  const Block* next;  // what this thread does next, if that is known
  Crew& crew;
};

/// Each thread builds one worker, with its scratch memory, and calls `step` of it on each turn.
template <class MakeWorker, class Worker = std::invoke_result_t<MakeWorker>>
void execute(const Schedule& schedule, const MakeWorker& make_worker,
             void (Worker::*step)(const Turn&) = &Worker::run) {
  Crew crew(schedule);
  const auto work = [&] {
    auto worker = make_worker();
    for (int64_t chunk = crew.start_chunk(); chunk < schedule.chunks();
         chunk = crew.start_chunk()) {
      const int64_t end = schedule.chunk_bounds[chunk + 1];
      for (int64_t index = schedule.chunk_bounds[chunk]; index < end; ++index) {
        const Block* next = index + 1 < end ? &schedule.tasks[index + 1].block : nullptr;
        (worker.*step)(Turn{schedule.tasks[index], schedule.queue_of(chunk), next, crew});
      }
      crew.end_chunk(chunk);
    }
  };
  crew.run(std::cref(work));
}

/// For like items that need no schedule: calls `work` on runs of them, as threads come free.
void share_out(int64_t items, int64_t threads, const std::function<void(core::Range)>& work);

}  // namespace attnops::cpu

#include "cpu/execute.h"

#include <chrono>
#include <thread>

#include "cpu/aten_runtime.h"

namespace attnops::cpu {
namespace {

/// Beyond one for each thread, so that a few threads can drift well apart.
constexpr int64_t kSparePlaces = 16;

/// Ends a wait for a thread that has failed.
struct Abandoned : std::exception {};

}  // namespace

Crew::Crew(const Schedule& schedule)
    : schedule_(schedule),
      ended_in_queue_(schedule.queues < schedule.chunks() ? schedule.queues : 0),
      free_places_(schedule.threads + kSparePlaces) {}

void Crew::run(const std::function<void()>& work) {
  run_on_threads(std::min(schedule_.threads, schedule_.chunks()), [&] {
    try {
      work();
    } catch (...) {
      if (!has_failed_.exchange(true)) {
        failure_ = std::current_exception();
      }
    }
  });
  if (failure_) {
    std::rethrow_exception(failure_);
  }
}

int64_t Crew::start_chunk() {
  const int64_t chunk = std::min(next_chunk_++, schedule_.chunks());
  if (chunk < schedule_.chunks() && !ended_in_queue_.empty()) {
    wait_until(
        [&] { return ended_in_queue_[schedule_.queue_of(chunk)] == chunk / schedule_.queues; });
  }
  return chunk;
}

void Crew::end_chunk(int64_t chunk) {
  if (!ended_in_queue_.empty()) {
    ++ended_in_queue_[schedule_.queue_of(chunk)];
  }
}

// Most waits are far shorter than a sleep. Long ones mean that the awaited thread needs this core.
void Crew::wait_until(const std::function<bool()>& is_ready) const {
  constexpr int64_t kYields = 200;
  for (int64_t tries = 0; !is_ready(); ++tries) {
    if (has_failed_) {
      throw Abandoned();
    }
    tries < kYields ? std::this_thread::yield()
                    : std::this_thread::sleep_for(std::chrono::microseconds(
                          std::min<int64_t>(10 * (tries - kYields), 2000)));
  }
}

bool Crew::take_place() {
  int64_t free = free_places_;
  while (free > 0 && !free_places_.compare_exchange_weak(free, free - 1)) {
  }
  return free > 0;
}

void share_out(int64_t items, int64_t threads, const std::function<void(core::Range)>& work) {
  constexpr int64_t kRunsPerThread = 4;
  const int64_t step = threads == 1 ? items : core::ceil_div(items, kRunsPerThread * threads);
  std::atomic<int64_t> next = 0;
  run_on_threads(threads, [&] {
    for (int64_t first = next.fetch_add(step); first < items; first = next.fetch_add(step)) {
      work({first, std::min(first + step, items)});
    }
  });
}

}  // namespace attnops::cpu

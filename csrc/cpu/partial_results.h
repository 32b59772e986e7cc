#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "cpu/execute.h"

// Two ways to join what several tasks found, so that the result does not depend on who was first.
namespace attnops::cpu {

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

/// A total that tasks add to in the order of their turns, which must be the schedule's order. Sums
/// that come early are left for the task before them to add, or wait if the crew has no place.
///
/// Sums has add(other), and take(), which moves its values out and leaves it fit to be reset.
template <class Sums>
class OrderedTotal {
 public:
  /// Hands in turn `turn` of `turns`. Returns true to one caller, whose `own` then holds the total.
  bool add(Crew& crew, int64_t turn, int64_t turns, Sums& own, bool is_zero = false) {
    if (next_ != turn && leave(crew, turn, own, is_zero)) {
      return false;
    }
    // Whoever holds the turn has total_ to itself.
    if (!is_zero) {
      absorb(own);
    }
    while (auto left = pass_to(++turn)) {
      if (std::optional<Sums>& sums = left.mapped()) {
        absorb(*sums);
        crew.return_place();
      }
    }
    if (turn == turns && total_) {
      own = total_->take();
    }
    return turn == turns;
  }

 private:
  using Early = std::map<int64_t, std::optional<Sums>>;

  /// False if the turn has come meanwhile.
  bool leave(Crew& crew, int64_t turn, Sums& own, bool is_zero) {
    bool has_place = false;
    if (!is_zero) {
      crew.wait_until([&] {
        has_place = crew.take_place();
        return has_place || next_ == turn;
      });
    }
    const std::scoped_lock lock(mutex_);
    if (next_ != turn) {
      early_.emplace(turn, is_zero ? std::nullopt : std::optional(own.take()));
      return true;
    }
    if (has_place) {
      crew.return_place();
    }
    return false;
  }

  /// What was left for that turn, if anything. The caller then still holds the turn.
  typename Early::node_type pass_to(int64_t turn) {
    const std::scoped_lock lock(mutex_);
    next_ = turn;
    return early_.extract(turn);
  }

  void absorb(Sums& sums) {
    if (total_) {
      total_->add(sums);
    } else {
      total_ = sums.take();
    }
  }

  std::atomic<int64_t> next_ = 0;
  std::optional<Sums> total_;
  std::mutex mutex_;  // for early_, and for changing next_
  Early early_;
};

}  // namespace attnops::cpu

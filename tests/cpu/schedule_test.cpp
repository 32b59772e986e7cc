// Schedules for far more threads than the machine has, run with workers that only keep records.
#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <thread>

#include "core/sequence.h"
#include "cpu/aten_runtime.h"
#include "cpu/partial_results.h"

namespace attnops::cpu {
namespace {

int64_t thread_count = 1;
int64_t most_started_threads = INT64_MAX;

}  // namespace

int64_t available_threads() {
  return thread_count;
}

void run_on_threads(int64_t threads, const std::function<void()>& work) {
  std::vector<std::jthread> running(std::min(threads, most_started_threads));
  for (std::jthread& thread : running) {
    thread = std::jthread(work);
  }
}

namespace {

using core::Range;

core::Problem sized(int64_t heads, int64_t queries, int64_t keys) {
  core::Problem problem;
  problem.batches = 1;
  problem.heads = heads;
  problem.queries = queries;
  problem.keys = keys;
  problem.depth = problem.value_depth = 64;
  return problem;
}

Schedule backward_of(const core::Problem& problem, const core::Gradients& gradients = {}) {
  return schedule_backward(problem, gradients, choose_tiling(problem, true)).waves.at(0);
}

/// Sums that remember the order of their terms.
struct Terms {
  std::vector<int64_t> turns;

  void add(const Terms& other) {
    turns.insert(turns.end(), other.turns.begin(), other.turns.end());
  }
  Terms take() { return std::exchange(*this, {}); }
};

struct Worker {
  std::function<void(const Turn&)> step;

  void run(const Turn& turn) { step(turn); }
};

void run_each(const Schedule& schedule, const std::function<void(const Turn&)>& step) {
  execute(schedule, [&] { return Worker{step}; });
}

template <class Visit>
void for_each_tile(const Schedule& schedule, const Task& cell, int64_t tile_keys,
                   const Visit& visit) {
  const Range keys = cell.block.keys;
  for (int64_t tile = keys.begin / tile_keys; !keys.empty() && tile * tile_keys < keys.end;
       ++tile) {
    visit(schedule.split_groups.at(cell.group).first_tile + tile);
  }
}

/// Each row's tasks must take up its visible keys end to end.
void expect_each_pair_once(const core::Problem& problem, const Schedule& schedule) {
  const core::Band band = core::sequence_of(problem, 0).band(problem.window);
  std::vector<int64_t> done(problem.heads * problem.queries);
  for (const Task& task : schedule.tasks) {
    for (int64_t row = 0; row < task.block.rows(); ++row) {
      const int64_t head = task.block.heads.begin + row / task.block.queries.size();
      const int64_t query = task.block.queries.begin + row % task.block.queries.size();
      const Range seen = band.seen_by(0, query);
      const Range taken = task.block.keys.within(seen);
      int64_t& count = done[head * problem.queries + query];
      ASSERT_TRUE(taken.empty() || taken.begin == seen.begin + count);
      count += taken.size();
    }
  }
  for (int64_t row = 0; row < std::ssize(done); ++row) {
    ASSERT_EQ(done[row], band.seen_by(0, row % problem.queries).size());
  }
}

void expect_each_tile_summed_in_order(const Schedule& schedule, int64_t tile_keys) {
  const auto is_zero = [](int64_t turn) { return turn % 5 == 3; };
  std::vector<OrderedTotal<Terms>> totals(schedule.tile_turns.size());
  std::vector<std::vector<Terms>> complete(totals.size());
  run_each(schedule, [&](const Turn& turn) {
    if (turn.task.is_cell()) {
      for_each_tile(schedule, turn.task, tile_keys, [&](int64_t tile) {
        const Range turns = schedule.tile_turns.at(tile);
        Terms own = is_zero(turn.task.turn) ? Terms{} : Terms{{turn.task.turn}};
        std::this_thread::yield();
        if (totals[tile].add(turn.crew, turn.task.turn - turns.begin, turns.size(), own,
                             own.turns.empty())) {
          complete[tile].push_back(own);
        }
      });
    }
  });
  for (size_t tile = 0; tile < totals.size(); ++tile) {
    std::vector<int64_t> expected(schedule.tile_turns[tile].size());
    std::iota(expected.begin(), expected.end(), schedule.tile_turns[tile].begin);
    std::erase_if(expected, is_zero);
    ASSERT_EQ(complete[tile].size(), 1);
    ASSERT_EQ(complete[tile][0].turns, expected);
  }
}

TEST(Schedule, RandomProblemsAreCoveredOnceAndSummedInOrder) {
  int split = 0;
  for (int seed = 0; seed < 150; ++seed) {
    std::mt19937_64 engine(seed);
    const auto pick = [&](std::initializer_list<int64_t> values) {
      return values.begin()[engine() % values.size()];
    };
    thread_count = pick({2, 3, 7, 64, 192});
    most_started_threads = pick({1, 5, 24});  // OpenMP may start fewer than it was asked for
    core::Problem problem =
        sized(pick({1, 2, 6}), pick({1, 7, 300, 529, 3000}), pick({1, 255, 700, 3000, 9001}));
    problem.group = pick({1, problem.heads});
    problem.window = {pick({core::kUnbounded, core::kUnbounded, 0, 100, 600}),
                      pick({core::kUnbounded, 0, 300}), pick({0, 0, -400, 900}), pick({0, 1}) == 1};
    SCOPED_TRACE(seed);
    const Schedule backward = backward_of(problem);
    expect_each_pair_once(problem, schedule_forward(problem, 528));
    expect_each_pair_once(problem, backward);
    expect_each_tile_summed_in_order(backward, choose_tiling(problem, true).tile_keys);
    split += backward.split_groups.empty() ? 0 : 1;
  }
  EXPECT_GT(split, 50);
}

TEST(Schedule, OneHeadOrOneQueryHasAChunkForEachOf96Threads) {
  thread_count = 96;
  for (const core::Problem& problem : {sized(1, 4096, 4096), sized(1, 1, 65536)}) {
    for (const Schedule& schedule : {schedule_forward(problem, 528), backward_of(problem)}) {
      EXPECT_EQ(schedule.threads, 96);
      EXPECT_GE(schedule.chunks(), 96);
    }
  }
}

TEST(Schedule, NoTwoTasksOfAWaveAddToOneElementOfALargeMask) {
  constexpr int64_t kSize = 600;
  std::byte never_read{};
  core::Gradients gradients;
  gradients.mask.first = {&never_read, core::DType::Float32, kSize, 1};
  gradients.mask_elements = kSize * kSize;
  for (const int64_t group : {1, 2, 100, 600}) {
    for (const int64_t threads : {2, 7, 64}) {
      thread_count = threads;
      core::Problem problem = sized(2 * group, kSize, kSize);
      problem.group = group;
      const BackwardSchedule plan =
          schedule_backward(problem, gradients, choose_tiling(problem, true));
      ASSERT_FALSE(plan.copies_mask_gradient);
      for (const Schedule& wave : plan.waves) {
        std::vector<int> writers(kSize * kSize);
        for (const Task& task : wave.tasks) {
          const Block& block = task.block;
          for (int64_t query = block.queries.begin; query < block.queries.end; ++query) {
            for (int64_t key = block.keys.begin; key < block.keys.end; ++key) {
              ++writers[query * kSize + key];
            }
          }
        }
        EXPECT_EQ(std::ranges::count(writers, 1), kSize * kSize) << group << ", " << threads;
      }
    }
  }
}

TEST(Schedule, TheChunksOfAQueueRunOneAfterAnother) {
  thread_count = most_started_threads = 16;
  core::Gradients gradients;
  gradients.relative_bias_elements = 1 << 20;
  const Schedule schedule = backward_of(sized(1, 4096, 4096), gradients);
  ASSERT_GT(schedule.chunks(), 2 * schedule.queues);
  std::vector<std::vector<const Task*>> queues(schedule.queues);
  run_each(schedule, [&](const Turn& turn) {
    std::this_thread::sleep_for(std::chrono::microseconds(turn.task.turn % 3 * 500));
    queues.at(turn.queue).push_back(&turn.task);
  });
  for (const std::vector<const Task*>& queue : queues) {
    EXPECT_GE(queue.size(), 2);
    EXPECT_TRUE(std::ranges::is_sorted(queue));
  }
}

TEST(Schedule, AFailureEndsTheThreadsThatWaitForIt) {
  thread_count = most_started_threads = 4;
  const Schedule schedule = backward_of(sized(1, 100'000, 256));
  ASSERT_GT(schedule.chunks(), 100);
  OrderedTotal<Terms> total;
  const auto step = [&](const Turn& turn) {
    if (turn.task.turn == 0) {
      throw std::bad_alloc();
    }
    Terms own{{turn.task.turn}};
    total.add(turn.crew, turn.task.turn, schedule.chunks(), own);
  };
  EXPECT_THROW(run_each(schedule, step), std::bad_alloc);
}

TEST(Schedule, TasksAreWeighedByTheBlocksThatTheyList) {
  thread_count = 4;
  core::Problem problem = sized(2, 8192, 8192);
  // Head 0 lists every block, and head 1 none.
  std::vector kinds(2 * 64 * 64, core::BlockKind::Hidden);
  std::fill_n(kinds.begin(), 64 * 64, core::BlockKind::Full);
  problem.programs.blocks = {kinds.data(), 1, 2, 64, 64, 128, 128};
  for (const Schedule& schedule : {schedule_forward(problem, 528), backward_of(problem)}) {
    double costs[2] = {};
    int64_t listing_tasks = 0;
    for (const Task& task : schedule.tasks) {
      costs[task.block.heads.begin] += task.cost;
      listing_tasks += task.block.heads.begin == 0 ? 1 : 0;
    }
    EXPECT_GT(costs[0], 100 * costs[1]);
    EXPECT_GE(listing_tasks, thread_count);
  }
}

}  // namespace
}  // namespace attnops::cpu

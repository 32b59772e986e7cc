#include "cuda/kernels/plan_kernels.h"

#include <cstring>

#include "cuda/tiles/programs.h"

namespace attnops::cuda {
namespace {

/// The steps travel as a launch's arguments. A copy from the host would wait, and a CUDA graph
/// could not hold it.
struct StoreSteps {
  static constexpr int kThreads = 96;
  static constexpr bool kNeedsAmpere = false;

  core::Step steps[kThreads];
  core::Step* target;
  int count;

  ATTNOPS_DEVICE static void run(const StoreSteps& job, int64_t) {
    if (thread_index() < job.count) {
      store_global(job.target + thread_index(), job.steps[thread_index()]);
    }
  }
};

/// A thread takes one row of the map.
struct EnterLists {
  static constexpr int kThreads = 128;
  static constexpr bool kNeedsAmpere = false;

  ATTNOPS_DEVICE static void run(const core::BlockLists& lists, int64_t block) {
    const int64_t row = block * kThreads + thread_index();
    if (row < lists.map.all_rows() && core::enter_row(lists, row).rule != core::ListFault::None) {
      fail_assertion(
          "attnops::flex_attention: block_mask must count at most the entries of each row, and "
          "must "
          "list blocks that exist, each at most once");
    }
  }
};

/// A thread block takes one block of the map.
struct SurveyBlock {
  static constexpr int kThreads = 128;
  static constexpr bool kNeedsAmpere = false;

  ATTNOPS_DEVICE static void run(const core::BlockSurvey& survey, int64_t block) {
    const core::BlockMap& map = survey.blocks;
    core::BlockKind* kind = map.kinds + block;
    const core::Range keys = map.keys_of(take_digit(block, map.columns)).within({0, survey.keys});
    const core::Range queries =
        map.queries_of(take_digit(block, map.rows)).within({0, survey.queries});
    const int64_t head = take_digit(block, map.heads);
    const int64_t pairs = queries.size() * keys.size();
    bool hides_all = true;
    bool shows_all = pairs == map.block_queries * map.block_keys;
    core::Value slots[kMaxPlanSlots];
    ATTNOPS_ROLLED
    for (int64_t pair = thread_index(); pair < pairs; pair += kThreads) {
      const core::Place place{block, head, queries.begin + pair / keys.size(),
                              keys.begin + pair % keys.size()};
      const auto logit =
          core::run_for_pair(survey.mask, place, {}, {}, slots, ReadingMachine{}).as<float>();
      if (core::is_fault(logit)) {
        fail_at_fault();
      }
      (logit == 0 ? hides_all : shows_all) = false;
    }
    hides_all = sync_block_and(hides_all);
    shows_all = sync_block_and(shows_all);
    if (thread_index() == 0) {
      store_global(kind, shows_all
                             ? core::BlockKind::Full
                             : (hides_all ? core::BlockKind::Hidden : core::BlockKind::Partial));
    }
  }
};

}  // namespace

core::Plan upload(Device& device, core::Plan plan) {
  if (!plan) {
    return plan;
  }
  auto* steps =
      reinterpret_cast<core::Step*>(device.allocate(plan.count * int64_t{sizeof(core::Step)}));
  for (int first = 0; first < plan.count; first += StoreSteps::kThreads) {
    StoreSteps job{{}, steps + first, lesser(plan.count - first, int{StoreSteps::kThreads})};
    std::memcpy(job.steps, plan.steps + first, job.count * sizeof *plan.steps);
    launch<StoreSteps>(device, 1, 0, job);
  }
  plan.steps = steps;
  return plan;
}

void enter_lists(Device& device, const core::BlockLists& lists) {
  launch<EnterLists>(device, core::ceil_div(lists.map.all_rows(), EnterLists::kThreads), 0, lists);
}

void survey_blocks(Device& device, const core::BlockSurvey& survey) {
  core::BlockSurvey job = survey;
  job.mask = upload(device, survey.mask);
  launch<SurveyBlock>(device, job.blocks.all_rows() * job.blocks.columns, 0, job);
}

}  // namespace attnops::cuda

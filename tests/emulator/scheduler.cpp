// Fibers, barriers and the order of blocks and warps.
#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "emulator/emulator.h"
#include "emulator/memory.h"

// Saves the callee-saved registers and the stack pointer, and continues another stack. swapcontext
// would also make a system call, at each of millions of switches.
extern "C" void attnops_switch_stack(void** save, void* resume);
asm(R"(
  .pushsection .text
  .type attnops_switch_stack, @function
attnops_switch_stack:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  pop %rax
  jmp *%rax
  .popsection
)");

namespace attnops::emulator {
namespace {

constexpr int kWarpSize = 32;
constexpr int kMostThreads = 256;
/// Not a power of two, or all the stacks' tops would share a cache set.
constexpr size_t kStackBytes = (64 << 10) + 1088;

enum class Stop : uint8_t { Barrier, Warp, End };

struct Lane {
  void* stack = nullptr;
  Stop stop = Stop::End;
  Site site;
  WarpOperation operation = nullptr;
};

std::array<Lane, kMostThreads> lanes;
std::array<void*, kMostThreads> operands_of_lanes;
void* scheduler_stack;
std::function<void()> thread_body;
std::exception_ptr failure;
bool is_unanimous = true;   // so far, at the next barrier
bool was_unanimous = true;  // at the last

void stop_at(Stop stop, const Site& site) {
  Lane& lane = lanes[current_thread];
  lane.stop = stop;
  lane.site = site;
  attnops_switch_stack(&lane.stack, scheduler_stack);
}

void run_thread() {
  try {
    thread_body();
    shared_memory.end_thread();
  } catch (...) {
    failure = std::current_exception();
  }
  stop_at(Stop::End, Site());
}

void reset_lane(int thread) {
  static const auto stacks =
      std::make_unique_for_overwrite<std::byte[]>(kMostThreads * kStackBytes);
  // Six registers, the entry point, and an empty return address.
  auto* frame = reinterpret_cast<void**>(stacks.get() + (thread + 1) * kStackBytes) - 8;
  std::fill_n(frame, 8, nullptr);
  frame[6] = reinterpret_cast<void*>(&run_thread);
  lanes[thread].stack = static_cast<void*>(frame);
}

void check_together(int first, int other) {
  const Lane& a = lanes[first];
  const Lane& b = lanes[other];
  if (a.stop != b.stop || a.site.line() != b.site.line() ||
      (a.site.file_name() != b.site.file_name() &&
       std::strcmp(a.site.file_name(), b.site.file_name()) != 0)) {
    const auto describe = [](int thread) {
      const Site& site = lanes[thread].site;
      return "thread " + std::to_string(thread) +
             (lanes[thread].stop == Stop::End
                  ? " has ended"
                  : " waits at " + (site.file_name() + (":" + std::to_string(site.line()))));
    };
    throw Fault("divergence: " + describe(first) + ", and " + describe(other));
  }
}

/// Up to its next barrier or its end.
void run_warp(int first) {
  while (true) {
    for (current_thread = first; current_thread < first + kWarpSize; ++current_thread) {
      attnops_switch_stack(&scheduler_stack, lanes[current_thread].stack);
      if (failure) {
        std::rethrow_exception(std::exchange(failure, nullptr));
      }
      check_together(first, current_thread);
    }
    current_thread = first;
    if (lanes[first].stop != Stop::Warp) {
      shared_memory.count_copy_conflicts(first);
      return;
    }
    lanes[first].operation(&operands_of_lanes[first]);
  }
}

template <class Integer>
std::vector<Integer> count_to(Integer count) {
  std::vector<Integer> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace

void run_grid(int64_t blocks, int threads, int shared_bytes,
              const std::function<void(int64_t)>& run) {
  if (blocks < 1 || blocks > settings.limits.grid_blocks || threads > kMostThreads ||
      threads % kWarpSize != 0 || shared_bytes > settings.limits.shared_bytes) {
    throw Fault("a launch beyond the device's limits: " + std::to_string(blocks) + " blocks of " +
                std::to_string(threads) + " threads and " + std::to_string(shared_bytes) +
                " bytes");
  }
  // Repeatable, and yet two launches differ, so a result that depends on the order does not repeat.
  static std::minstd_rand engine;  // NOLINT(bugprone-random-generator-seed)
  std::vector<int64_t> block_order = count_to(blocks);
  std::vector<int> warps = count_to(threads / kWarpSize);
  std::ranges::shuffle(block_order, engine);
  for (const int64_t block : block_order) {
    start_block_in_global_memory();
    shared_memory.start_block(shared_bytes, threads);
    thread_body = [&] { run(block); };
    for (int thread = 0; thread < threads; ++thread) {
      reset_lane(thread);
    }
    do {
      std::ranges::shuffle(warps, engine);
      for (const int warp : warps) {
        run_warp(warp * kWarpSize);
        check_together(warps.front() * kWarpSize, warp * kWarpSize);
      }
      shared_memory.pass_barrier();
      was_unanimous = std::exchange(is_unanimous, true);
    } while (lanes[0].stop == Stop::Barrier);
  }
}

bool arrive_at_barrier(const Site& site, bool vote) {
  is_unanimous = is_unanimous && vote;
  stop_at(Stop::Barrier, site);
  return was_unanimous;
}

void join_warp(WarpOperation operation, void* operands, const Site& site) {
  lanes[current_thread].operation = operation;
  operands_of_lanes[current_thread] = operands;
  stop_at(Stop::Warp, site);
}

}  // namespace attnops::emulator

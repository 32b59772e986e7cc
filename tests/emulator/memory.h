#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "emulator/emulator.h"

namespace attnops::emulator {

/// A block's shared memory, which starts as NaN. Two threads that touch a word between the same
/// two barriers are a fault if either writes, in whichever order they ran.
class SharedMemory {
 public:
  void start_block(int bytes, int threads);
  void pass_barrier() { ++period_; }
  void end_thread() const;

  /// `thread` is kWholeWarp for a read on behalf of several lanes.
  static constexpr int kWholeWarp = -1;
  const std::byte* read(uint32_t offset, uint32_t bytes, uint32_t alignment, int thread);
  std::byte* write(uint32_t offset, uint32_t bytes, uint32_t alignment);

  /// 16 bytes, or zeros for a null source. They land at the thread's wait, and no sooner.
  void start_copy(uint32_t offset, const void* source);
  void finish_copies();

  /// Of eight 16-byte accesses that the hardware serves together.
  static void count_conflicts(std::span<const uint32_t> offsets);
  /// Of the copies that a warp has started since the last call.
  void count_copy_conflicts(int first_thread);

 private:
  struct Word {
    uint32_t written_in = 0, read_in = 0;  // periods
    int16_t writer = 0, reader = 0;
    bool is_in_flight = false;
  };
  struct Copy {
    uint32_t offset;
    const void* source;
  };

  std::span<Word> words_at(uint32_t offset, uint32_t bytes, uint32_t alignment);

  std::vector<std::byte> bytes_;
  std::vector<Word> words_;
  uint32_t period_ = 0;
  std::vector<std::vector<Copy>> copies_;         // of each thread, in flight
  std::vector<std::vector<uint32_t>> uncounted_;  // likewise
};

inline SharedMemory shared_memory;

/// Global memory is all that LibTorch's CPU allocator has handed out, which starts as NaN. Within
/// a launch, no block may touch what another has written.
void start_launch_in_global_memory();
void start_block_in_global_memory();
void check_global(const void* address, size_t bytes, size_t alignment, bool writes);

}  // namespace attnops::emulator

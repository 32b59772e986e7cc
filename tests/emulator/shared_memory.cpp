#include <algorithm>
#include <cstring>
#include <string>

#include "emulator/memory.h"

namespace attnops::emulator {
namespace {

[[noreturn]] void fail(const char* what, uint32_t offset) {
  throw Fault(std::string(what) + " at byte " + std::to_string(offset) +
              " of shared memory, in thread " + std::to_string(current_thread));
}

}  // namespace

void SharedMemory::start_block(int bytes, int threads) {
  bytes_.assign(bytes, std::byte{0xFF});
  words_.assign(bytes / 4, {});
  period_ = 1;
  copies_.resize(threads);
  uncounted_.resize(threads);
  for (int thread = 0; thread < threads; ++thread) {
    copies_[thread].clear();
    uncounted_[thread].clear();
  }
}

void SharedMemory::end_thread() const {
  if (!copies_[current_thread].empty()) {
    fail("a missing wait: the thread ends with a copy in flight",
         copies_[current_thread][0].offset);
  }
}

std::span<SharedMemory::Word> SharedMemory::words_at(uint32_t offset, uint32_t bytes,
                                                     uint32_t alignment) {
  if (size_t{offset} + bytes > bytes_.size()) {
    fail("a stray access", offset);
  }
  if ((offset & (std::max(alignment, 4U) - 1)) != 0) {
    fail("a misaligned access", offset);
  }
  return {words_.data() + offset / 4, bytes / 4};
}

const std::byte* SharedMemory::read(uint32_t offset, uint32_t bytes, uint32_t alignment,
                                    int thread) {
  for (Word& word : words_at(offset, bytes, alignment)) {
    if (word.is_in_flight) {
      fail("a missing wait: a read of a copy in flight", offset);
    }
    if (word.written_in == period_ && word.writer != thread) {
      fail("a missing barrier: a read races with a write", offset);
    }
    word.reader = word.read_in == period_ && word.reader != thread ? kWholeWarp : thread;
    word.read_in = period_;
  }
  return bytes_.data() + offset;
}

std::byte* SharedMemory::write(uint32_t offset, uint32_t bytes, uint32_t alignment) {
  for (Word& word : words_at(offset, bytes, alignment)) {
    if (word.is_in_flight) {
      fail("a missing wait: a write over a copy in flight", offset);
    }
    if ((word.written_in == period_ && word.writer != current_thread) ||
        (word.read_in == period_ && word.reader != current_thread)) {
      fail("a missing barrier: a write races with another access", offset);
    }
    word.writer = current_thread;
    word.written_in = period_;
  }
  return bytes_.data() + offset;
}

void SharedMemory::start_copy(uint32_t offset, const void* source) {
  write(offset, 16, 16);
  for (Word& word : words_at(offset, 16, 16)) {
    word.is_in_flight = true;
  }
  copies_[current_thread].push_back({offset, source});
  uncounted_[current_thread].push_back(offset);
}

void SharedMemory::finish_copies() {
  for (const Copy& copy : copies_[current_thread]) {
    for (Word& word : words_at(copy.offset, 16, 16)) {
      word.is_in_flight = false;
    }
    constexpr std::array<std::byte, 16> kZeros{};
    std::memcpy(write(copy.offset, 16, 16), copy.source != nullptr ? copy.source : kZeros.data(),
                16);
  }
  copies_[current_thread].clear();
}

// 32 banks of 4 bytes make 8 groups of 16. Lanes that name the same address share one access.
void SharedMemory::count_conflicts(std::span<const uint32_t> offsets) {
  std::array<int, 8> turns{};
  for (auto offset = offsets.begin(); offset != offsets.end(); ++offset) {
    turns[*offset / 16 % 8] += std::find(offsets.begin(), offset, *offset) == offset ? 1 : 0;
  }
  ++counts.tile_phases;
  counts.bank_conflicts += std::ranges::max(turns) - 1;
}

void SharedMemory::count_copy_conflicts(int first_thread) {
  for (int first = first_thread; first < first_thread + 32; first += 8) {
    const std::span lanes(uncounted_.data() + first, 8);
    for (size_t turn = 0; turn < lanes[0].size(); ++turn) {
      std::array<uint32_t, 8> offsets{};
      size_t count = 0;
      for (const std::vector<uint32_t>& lane : lanes) {
        if (turn < lane.size()) {
          offsets[count++] = lane[turn];
        }
      }
      count_conflicts({offsets.data(), count});
    }
    for (std::vector<uint32_t>& lane : lanes) {
      lane.clear();
    }
  }
}

}  // namespace attnops::emulator

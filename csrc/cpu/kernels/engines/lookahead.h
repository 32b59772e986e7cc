#pragma once

#include <array>

#include "cpu/kernels/vectors/transfer.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// Rows of tensors that a worker will soon touch. The products bring a few of their cache lines
/// into L2 between register tiles, so that memory works while the multipliers do. The rows added
/// last go first.
class Lookahead {
 public:
  void clear() { count_ = 0; }

  void add(Slice first, int64_t rows, int64_t width) {
    if (is_transposed(first, width)) {
      first = transposed(first);
      std::swap(rows, width);
    }
    if (first.data == nullptr || first.column_stride != 1 || rows <= 0 ||
        count_ == entries_.size()) {
      return;
    }
    const int shift = core::size_shift(first.dtype);
    const bool is_one_run = first.row_stride == width;
    entries_[count_++] = {first.data, first.row_stride << shift,
                          (is_one_run ? rows * width : width) << shift,
                          is_one_run || first.row_stride == 0 ? 1 : rows, 0};
  }

  ATTNOPS_INLINE void fetch(int64_t bytes) {
    while (count_ > 0 && bytes > 0) {
      Entry& entry = entries_[count_ - 1];
      int64_t done = entry.done;
      const int64_t end = std::min(done + bytes, entry.row_bytes);
      bytes -= end - done;
      for (; done < end; done += kCacheLine) {
        __builtin_prefetch(entry.row + done, 0, 2);
      }
      entry.done = done;
      if (done >= entry.row_bytes) {
        entry.done = 0;
        entry.row += entry.row_stride;
        count_ -= --entry.rows == 0 ? 1 : 0;
      }
    }
  }

 private:
  struct Entry {
    const std::byte* row;
    int64_t row_stride, row_bytes, rows;
    int64_t done;  // bytes of `row`
  };

  std::array<Entry, 12> entries_{};
  size_t count_ = 0;
};

}  // namespace attnops::cpu::ATTNOPS_ISA

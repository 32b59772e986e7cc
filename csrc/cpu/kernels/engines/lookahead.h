#pragma once

#include <vector>

#include "cpu/kernels/vectors/transfer.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// Brings the line that lies `distance` elements further on into L1. It need not exist.
template <class Element>
ATTNOPS_INLINE void fetch_ahead(const Element* read, int64_t distance) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(read) + distance * sizeof(Element);
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

/// The cache lines of some rows, in order.
struct Lines {
  const std::byte* next;
  const std::byte* row_end;
  int64_t row_stride, row_bytes;
  int64_t left;

  /// Brings the next line into L2. The caller counts it off `left`.
  ATTNOPS_INLINE void fetch_one() {
    __builtin_prefetch(next, 0, 2);
    next += kCacheLine;
    if (next >= row_end) [[unlikely]] {
      row_end += row_stride;
      next = row_end - row_bytes;
    }
  }
};

/// Rows of tensors that a worker will soon touch. The products fetch them as they go, so that
/// memory works while the multipliers do. The rows added last go first.
class Lookahead {
 public:
  void clear() { count_ = 0; }

  void add(Slice first, int64_t rows, int64_t width) {
    if (is_transposed(first, width)) {
      first = transposed(first);
      std::swap(rows, width);
    }
    if (first.data == nullptr || first.column_stride != 1 || rows <= 0 || width <= 0 ||
        count_ == kMostEntries) {
      return;
    }
    if (count_ == entries_.size()) {
      entries_.resize(2 * count_ + 12);
    }
    const int shift = core::size_shift(first.dtype);
    const bool is_one_run = first.row_stride == width;
    const int64_t row_bytes = (is_one_run ? rows * width : width) << shift;
    entries_[count_++] = {
        first.data, first.data + row_bytes, first.row_stride << shift, row_bytes,
        (is_one_run || first.row_stride == 0 ? 1 : rows) * core::ceil_div(row_bytes, kCacheLine)};
  }

  /// Calls step() after each of up to `most` lines, and returns their number. A burst of fetches
  /// would hold up the caller's own loads.
  template <class Step>
  ATTNOPS_INLINE int64_t fetch_between(int64_t most, const Step& step) {
    if (count_ == 0) {
      return 0;
    }
    Lines& entry = entries_[count_ - 1];
    Lines lines = entry;  // in registers
    const int64_t count = std::min(most, lines.left);
    for (int64_t left = count; left > 0; --left) {
      lines.fetch_one();
      step();
    }
    entry.next = lines.next;
    entry.row_end = lines.row_end;
    entry.left -= count;
    count_ -= entry.left == 0 ? 1 : 0;
    return count;
  }

  ATTNOPS_INLINE void fetch(int64_t bytes) {
    for (int64_t lines = core::ceil_div(bytes, kCacheLine); lines > 0 && count_ > 0;) {
      lines -= fetch_between(lines, [] {});
    }
  }

 private:
  static constexpr size_t kMostEntries = 512;  // a patch has one for each of its lines

  std::vector<Lines> entries_;
  size_t count_ = 0;
};

}  // namespace attnops::cpu::ATTNOPS_ISA

#pragma once

#include <utility>

#include "cpu/kernels/vectors/matrix.h"

// The gradients of queries, keys and values, in the accumulation type, until they are complete.
namespace attnops::cpu::ATTNOPS_ISA {

/// Zeroed sums for a range of keys or rows, or none if that gradient is not wanted.
template <class T>
class Sums {
 public:
  Sums() = default;
  Sums(bool wanted, int64_t width) : wanted_(wanted), width_(width) {}

  void reset(Range range) {
    range_ = range;
    if (wanted_ && range.size() > capacity_) {
      capacity_ = range.size();
      rows_ = {};
      rows_ = Scratch<T>(capacity_, width_);
    }
    clear<T>(rows_, wanted_ ? range.size() : 0);
  }

  void add(const Sums& other) {
    for (int64_t index = other.range_.begin; wanted_ && index < other.range_.end; ++index) {
      add_row(from(index).data, other.from(index).data, width_);
    }
  }

  /// Leaves this empty but ready for reset.
  Sums take() { return std::exchange(*this, Sums(wanted_, width_)); }

  Range range() const { return range_; }
  Matrix<T> from(int64_t index) const {
    return wanted_ ? rows_.from(index - range_.begin) : Matrix<T>{};
  }

 private:
  bool wanted_ = false;
  int64_t width_ = 0;
  int64_t capacity_ = 0;
  Range range_;
  Scratch<T> rows_;
};

template <class T>
struct KeyValueSums {
  Sums<T> key, value;

  void reset(Range keys) {
    key.reset(keys);
    value.reset(keys);
  }

  void add(const KeyValueSums& other) {
    key.add(other.key);
    value.add(other.value);
  }

  KeyValueSums take() { return {key.take(), value.take()}; }
};

}  // namespace attnops::cpu::ATTNOPS_ISA

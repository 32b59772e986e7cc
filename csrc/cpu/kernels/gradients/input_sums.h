#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "cpu/kernels/gradients/row_residuals.h"
#include "cpu/kernels/vectors/matrix.h"

// The gradients of queries, keys and values, in the accumulation type, until they are complete.
namespace attnops::cpu::ATTNOPS_ISA {

/// Sums pass from thread to thread. If they were freed, malloc would keep each thread's own high
/// mark of them. So those that are done with wait here for the next thread that needs one.
template <class T>
class SpareSums {
 public:
  struct Buffer : Scratch<T> {
    int64_t rows, width;
  };
  struct GiveBack {
    void operator()(Buffer* buffer) const {
      std::unique_ptr<Buffer> owner(buffer);
      const std::scoped_lock lock(spares->mutex_);
      spares->buffers_.push_back(std::move(owner));
    }
    SpareSums* spares;
  };
  using Loan = std::unique_ptr<Buffer, GiveBack>;

  /// It has at least that many rows.
  Loan borrow(int64_t rows, int64_t width) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(buffers_, [&](const auto& buffer) {
      return buffer->width == width && buffer->rows >= rows && buffer->rows <= 2 * rows;
    });
    if (found == buffers_.end()) {
      // Sizes that no longer occur must not pile up.
      if (!buffers_.empty()) {
        buffers_.erase(buffers_.begin());
      }
      return {new Buffer{{rows, width}, rows, width}, {this}};
    }
    Loan loan(found->release(), {this});
    buffers_.erase(found);
    return loan;
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
};

/// Zeroed sums for a range of keys or rows, or none if that gradient is not wanted.
template <class T>
class Sums {
 public:
  Sums(bool wanted, int64_t width, SpareSums<T>& spares)
      : wanted_(wanted), width_(width), spares_(&spares) {}

  void reset(Range range) {
    range_ = range;
    if (!wanted_) {
      return;
    }
    if (!rows_ || range.size() > rows_->rows) {
      rows_.reset();
      rows_ = spares_->borrow(range.size(), width_);
    }
    clear<T>(*rows_, range.size());
  }

  void add(const Sums& other) {
    for (int64_t index = other.range_.begin; wanted_ && index < other.range_.end; ++index) {
      add_row(from(index).data, other.from(index).data, width_);
    }
  }

  /// Leaves this empty but ready for reset.
  Sums take() { return std::exchange(*this, Sums(wanted_, width_, *spares_)); }

  Range range() const { return range_; }
  Matrix<T> from(int64_t index) const {
    return wanted_ ? rows_->from(index - range_.begin) : Matrix<T>{};
  }

 private:
  bool wanted_;
  int64_t width_;
  SpareSums<T>* spares_;
  Range range_;
  typename SpareSums<T>::Loan rows_;
};

/// Of one block. Its residuals have no rows unless they are measured.
template <class T>
struct QuerySums {
  Sums<T> query;
  RowResiduals<T> residuals;

  void add(const QuerySums& other) {
    query.add(other.query);
    residuals.add(other.residuals);
  }

  QuerySums take() { return {query.take(), std::exchange(residuals, {})}; }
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

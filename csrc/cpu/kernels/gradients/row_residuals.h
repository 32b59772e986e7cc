#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/baseline.h"
#include "cpu/kernels/tiles/logit_tiles.h"
#include "cpu/kernels/tiles/softmax_rows.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// The residuals of some rows, as core/baseline.h defines them, and the sums of their logit
/// gradients' squares, which are the scale to judge them by.
template <class T>
class RowResiduals {
 public:
  void reset(int64_t rows) {
    rows_ = rows;
    // A vector may be loaded from any row.
    residuals_.assign(rows + kLanes<T>, 0);
    squares_.assign(rows + kLanes<T>, 0);
  }

  void add(const Panel<T>& panel, Matrix<T> logit_gradient) {
    for (int64_t first = 0; first < panel.rows.size(); first += kLanes<T>) {
      const int64_t count = std::min<int64_t>(kLanes<T>, panel.rows.size() - first);
      const Matrix<T> rows = logit_gradient.from(first);
      const auto add_to = [&](std::vector<T>& sums, Vec<T> addends) {
        T* own = sums.data() + panel.rows.begin + first;
        store(own, load(own) + addends);
      };
      add_to(residuals_, reduce_rows(count, panel.keys, T{0}, Add{},
                                     [=](int64_t r, int64_t key) { return load(rows[r] + key); }));
      add_to(squares_, row_dots(rows, rows, count, panel.keys));
    }
  }

  /// Of the rows from `first_row` on, over other keys.
  void add(const RowResiduals& part, int64_t first_row = 0) {
    for (int64_t row = 0; row < part.rows_; ++row) {
      residuals_[first_row + row] += part.residuals_[row];
      squares_[first_row + row] += part.squares_[row];
    }
  }

  /// For a gradient that adds up all of these rows, as a parameter's does.
  bool spoil_their_sum(core::DType dtype) const {
    const double bound = core::harmless_residual(dtype);
    return std::inner_product(residuals_.begin(), residuals_.end(), residuals_.begin(), 0.0) >
           bound * bound * std::accumulate(squares_.begin(), squares_.end(), 0.0);
  }

  /// For a gradient with a row for each, as the queries' has.
  bool spoil_a_row(core::DType dtype) const {
    const double limit = core::harmless_residual(dtype) * std::sqrt(std::ranges::max(squares_));
    return std::ranges::any_of(residuals_, [&](T residual) { return std::abs(residual) > limit; });
  }

  T& operator[](int64_t row) { return residuals_[row]; }
  const T* from(int64_t row) const { return residuals_.data() + row; }

 private:
  int64_t rows_ = 0;
  std::vector<T> residuals_, squares_;
};

}  // namespace attnops::cpu::ATTNOPS_ISA

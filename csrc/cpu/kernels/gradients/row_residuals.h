#pragma once

#include <limits>
#include <vector>

#include "cpu/kernels/tiles/logit_tiles.h"
#include "cpu/kernels/vectors/shuffle.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// A row's logit gradients add up to the gradient of its lse, but for the rounding of its baseline.
/// That residual is harmless unless the values share a large mean. Then it outweighs the true
/// gradients wherever a parameter's gradient sums many of them. This measures it for a task's rows.
template <class T>
class RowResiduals {
 public:
  RowResiduals() = default;
  explicit RowResiduals(int64_t rows) : rows_(rows) {}

  /// The panel's rows count from `first_row`.
  void add(const Panel<T>& panel, int64_t first_row, Matrix<T> logit_gradient) {
    Vec<T> squares{};
    for (int64_t r = 0; r < panel.rows.size(); ++r) {
      Vec<T> sum{};
      Vec<T> own_squares{};
      for (int64_t key = panel.keys.begin; key < panel.keys.end; key += kLanes<T>) {
        const Vec<T> gradient = load(logit_gradient[r] + key);
        sum += gradient;
        own_squares = multiply_add(gradient, gradient, own_squares);
      }
      squares += own_squares;
      rows_[first_row + panel.rows.begin + r] += reduce(sum, Add{});
    }
    squares_ += reduce(squares, Add{});
  }

  /// Of the same rows, over other keys.
  void add(const RowResiduals& part) {
    for (size_t row = 0; row < rows_.size(); ++row) {
      rows_[row] += part.rows_[row];
    }
    squares_ += part.squares_;
  }

  /// Compares them with what a sum of a row's gradients comes to when their signs are random.
  /// Values with a mean of 0 stay several times below each bound, which is within the accuracy
  /// rule.
  bool are_large(core::DType dtype) const {
    const double bound = dtype == core::DType::BFloat16  ? 0x1p-7
                         : dtype == core::DType::Float16 ? 0x1p-10
                                                         : 32 * std::numeric_limits<T>::epsilon();
    double total = 0;
    for (const double residual : rows_) {
      total += residual * residual;
    }
    return total > bound * bound * squares_;
  }

  T& operator[](int64_t row) { return rows_[row]; }
  const T* from(int64_t row) const { return rows_.data() + row; }

 private:
  std::vector<T> rows_;
  double squares_ = 0;  // of all the logit gradients
};

}  // namespace attnops::cpu::ATTNOPS_ISA

#pragma once

#include <limits>
#include <vector>

#include "cpu/kernels/tiles/logit_tiles.h"
#include "cpu/kernels/vectors/shuffle.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// A row's logit gradients add up to 0, but for the rounding of its baseline. That residual is
/// harmless unless the values are nearly all alike: then it outweighs the true gradients, and rows
/// that are alike add it up in a parameter's gradient. This measures it for a block.
template <class T>
class RowResiduals {
 public:
  void reset(int64_t rows) {
    residuals_.assign(rows, 0);
    magnitude_ = 0;
  }

  void add(const Panel<T>& panel, Matrix<T> logit_gradient) {
    Vec<T> magnitude{};
    for (int64_t r = 0; r < panel.rows.size(); ++r) {
      Vec<T> sum{};
      for (int64_t key = panel.keys.begin; key < panel.keys.end; key += kLanes<T>) {
        sum += load(logit_gradient[r] + key);
      }
      residuals_[panel.rows.begin + r] += reduce(sum, Add{});
      magnitude += maximum(sum, -sum);
    }
    magnitude_ += reduce(magnitude, Add{});
  }

  /// Whether cancellation has cost the gradients about three digits or more.
  bool are_large() const {
    T total = 0;
    for (const T residual : residuals_) {
      total += residual < 0 ? -residual : residual;
    }
    return total > 1024 * std::numeric_limits<T>::epsilon() * magnitude_;
  }

  T operator[](int64_t row) const { return residuals_[row]; }

 private:
  std::vector<T> residuals_;
  T magnitude_ = 0;
};

}  // namespace attnops::cpu::ATTNOPS_ISA

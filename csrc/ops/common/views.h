#pragma once

#include <ATen/core/Tensor.h>

#include <array>

#include "core/problem.h"

// How tensors lie in memory, and the views of them that kernels take. Nothing here reads an
// element.
namespace attnops::ops {

/// For bool and the four floating dtypes.
core::DType core_dtype(at::ScalarType dtype);

/// A dense tensor of model's dtype whose last axis is innermost, and whose other axes lie in memory
/// in the order of model's. The sizes may be symbolic.
at::Tensor empty_laid_out_like(const at::Tensor& model, c10::SymIntArrayRef sizes);

/// A vector of integers, or an undefined tensor.
core::Lengths bind_lengths(const at::Tensor& lengths);

/// Maps tensors that broadcast to (batch..., head, row, column) onto views.
class ViewMaker {
 public:
  /// Packed tensors are (row, head, column).
  ViewMaker(c10::IntArrayRef batch, bool packed);
  /// For tensors of (B, X1, ..., Xn, head, column), given the first n + 1 sizes.
  static ViewMaker on_grid(c10::IntArrayRef grid);

  const core::BatchShape& batch_shape() const { return shape_; }
  int64_t batches() const { return batches_; }

  /// An undefined tensor gives an absent view.
  core::View operator()(const at::Tensor& tensor) const;

 private:
  core::BatchShape shape_;
  int64_t batches_ = 1;
  std::array<int64_t, core::kMaxBatchAxes> axes_from_end_{};
  int64_t row_from_end_, head_from_end_;
};

}  // namespace attnops::ops

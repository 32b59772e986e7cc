#pragma once

#include "ops/outputs.h"

// From tensors to the structs that kernels take. Nothing here reads a tensor's elements.
namespace attnops::ops {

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

/// A call's core::Problem, with the converted parameters that it points to.
class BoundCall {
 public:
  BoundCall(const Call& call, const Shapes& shapes);

  core::Results results(const ForwardOutputs& outputs) const;
  core::Gradients gradients(const at::Tensor& out_gradient, const at::Tensor& lse_gradient,
                            const InputGradients& inputs) const;

  /// For packed inputs, queries and keys count all the tokens.
  core::Problem problem;

 private:
  core::HeadTable bind_table(const at::Tensor& table, bool row_per_head);
  core::View out_view(const at::Tensor& out) const;

  ViewMaker view_;
  bool is_weights_, average_heads_;
  at::ScalarType sum_type_;
  c10::SmallVector<at::Tensor, 3> tables_;
};

}  // namespace attnops::ops

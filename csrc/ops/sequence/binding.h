#pragma once

#include "ops/common/views.h"
#include "ops/sequence/declarations.h"

namespace attnops::ops::sequence {

/// A call's core::Problem, with the converted parameters that it points to.
class BoundCall {
 public:
  BoundCall(const Call& call, const Shapes& shapes);

  core::Results results(const Results& outputs) const;
  core::Gradients gradients(const at::Tensor& out_gradient, const at::Tensor& lse_gradient,
                            const Tensors& inputs) const;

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

}  // namespace attnops::ops::sequence

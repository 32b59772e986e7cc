#pragma once

#include "ops/validate.h"

// Allocates the private operators' results, for real and for symbolic sizes alike. On a grid they
// are contiguous, so that the CUDA kernels can find a row by its pixel's number.
namespace attnops::ops {

struct ForwardOutputs {
  at::Tensor out;
  at::Tensor lse;      // empty unless the operator returns it
  at::Tensor softmax;  // (..., L, 2): each row's core::SoftmaxState
};

/// In the order of kDifferentiable; undefined where not wanted. Query's has every broadcast axis,
/// and key's and value's a head per group too. The others are zeroed, in core::Gradients' types.
using InputGradients = std::array<at::Tensor, kDifferentiable.size()>;

/// The shape of a result's `out`, and that of an input's gradient.
c10::SymDimVector out_sizes(const Call& call, const Shapes& shapes);
c10::SymDimVector gradient_sizes(const Call& call, const Shapes& shapes, TensorMember input);

/// Unless it `keeps_all`, only what the public operator returns.
ForwardOutputs allocate_outputs(const Call& call, const Shapes& shapes, bool keeps_all);
InputGradients allocate_gradients(const Call& call, const Shapes& shapes,
                                  const WantedGradients& wanted);

/// A dense tensor of model's dtype whose last axis is innermost, and whose other axes lie in memory
/// in the order of model's.
at::Tensor empty_laid_out_like(const at::Tensor& model, c10::SymIntArrayRef sizes);

}  // namespace attnops::ops

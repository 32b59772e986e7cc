#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

#include "operators/ways/inputs.h"

namespace attnops::bench {

/// One way to compute a problem, with everything prepared that is not to be timed.
struct Way {
  std::string name;
  std::function<at::Tensor()> forward;
  /// What training differentiates: the operands in their order, and then any learned tensors.
  std::vector<at::Tensor> leaves;
  /// Undefined unless training.
  at::Tensor grad_output;
  /// Takes the last leaf's gradient on to the tensor that the leaf was built from, if there is one.
  std::function<at::Tensor(const at::Tensor&)> finish_last_gradient{};
  /// Operands, result and gradients are (tokens, H, D), with no padding.
  bool packed = false;

  /// The result, followed in training by the leaves' gradients.
  std::vector<at::Tensor> run() const;
};

/// The call of attnops.
Way our_way(const Problem& problem, const Inputs& inputs);

/// `operands`, followed by those of `optional` that require a gradient.
std::vector<at::Tensor> leaves_of(std::vector<at::Tensor> operands, at::TensorList optional);

}  // namespace attnops::bench

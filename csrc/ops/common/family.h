#pragma once

#include "ops/common/record.h"

// A family of operators is a struct that names its records and declares its functions, as
// docs/internals/operators.md lists them. All else is written once, in this folder.
namespace attnops::ops {

class CudaCall;
class Samples;
struct Folding;

/// Whether each of a call's inputs needs a gradient.
using Wanted = std::vector<bool>;

/// A family derives from this, and declares again any of these that it needs.
struct FamilyDefaults {
  /// Below autograd, where `validate` runs, no tensor requires a gradient.
  static void check_above_autograd(const auto& /*call*/) {}

  /// For a call that autograd tracks, and for one of the backward operator.
  static void check_differentiable(const auto& /*call*/) {}

  /// Autograd gives no gradient for a result that nothing used. At least one is given.
  static void fill_absent_gradients(auto& /*backward*/) {}

  /// For a backward operator whose gradients are not shaped as its inputs. The first turns them
  /// into the inputs'. The second gives an input the shape of the gradient that is returned for it.
  static void fit_gradients(const auto& /*call*/, Tensors& /*gradients*/) {}
  static void spread_input(const auto& /*call*/, at::Tensor& /*input*/,
                           const at::Tensor& /*gradient*/) {}

  /// Of a call of the backward operator. Without one, the formula serves create_graph=True.
  static bool has_derivative(const auto& /*backward*/) { return true; }
};

/// Calls to a family's pure operators, through the dispatcher. Its operators.cpp instantiates them.
template <class Family>
struct Dispatch {
  static typename Family::Results forward(const typename Family::Call& call);
  /// One for each of `wanted`, and undefined where that is false.
  static Tensors backward(const typename Family::Backward& backward);
};

inline at::ScalarType accumulation_type(at::ScalarType dtype) {
  return dtype == at::kDouble ? at::kDouble : at::kFloat;
}

}  // namespace attnops::ops

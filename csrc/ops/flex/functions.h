#pragma once

#include "ops/common/check.h"
#include "ops/flex/declarations.h"
#include "program/function.h"

// Between tensors and csrc/program, which knows none. `op` is the public function's name.
namespace attnops::ops::flex {

core::Element element_of(std::string_view op, std::string_view what, at::ScalarType dtype);
at::ScalarType dtype_of(core::Element element);

/// Empty for an empty text. The score has the dtype `sums`.
program::Source read_function(std::string_view op, program::Kind kind, std::string_view text,
                              at::TensorList tensors, at::ScalarType sums);

/// A function that is bound to a call, and the memory of its plans.
class BoundFunction {
 public:
  BoundFunction(std::string_view op, program::Kind kind, const program::Source& source,
                at::TensorList tensors, program::Sizes sizes, at::ScalarType sums, bool on_gpu);

  /// Both are empty for no function.
  core::Plan logit();
  core::Plan derivative(const std::vector<program::GradientSums>& sums);

  core::Owners owners_of(size_t tensor) const;
  /// Throws, if this function has a fault at that pair.
  void check(const core::Place& place) const;

 private:
  core::Plan checked(const program::Steps& steps) const;

  std::string_view op_, name_;
  program::Reuse reuse_;
  std::optional<program::Function> function_;
  program::Steps logit_, derivative_;
};

}  // namespace attnops::ops::flex

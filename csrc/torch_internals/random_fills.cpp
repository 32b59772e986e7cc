// DeferredInit is a dispatch key that LibTorch sets aside for such a use, and gives no kernel.
#include "torch_internals/random_fills.h"

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace attnops::torch_internals {
namespace {

// NOLINTNEXTLINE(performance-unnecessary-value-param): the operators' own signature
at::Tensor& leave_unfilled(at::Tensor& tensor, double, double, std::optional<at::Generator>) {
  return tensor;
}

}  // namespace

TORCH_LIBRARY_IMPL(_, DeferredInit, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, DeferredInit, library) {
  library.impl("uniform_", leave_unfilled);
  library.impl("normal_", leave_unfilled);
}

}  // namespace attnops::torch_internals

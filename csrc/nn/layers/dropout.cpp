#include "nn/layers/dropout.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cstdint>

#include "core/dropout.h"
#include "cpu/paths.h"
#include "ops/common/views.h"
#include "ops/layers/plain_floats.h"
#include "torch_internals/autograd_node.h"
#include "torch_internals/dispatch.h"
#include "torch_internals/memory.h"
#include "torch_internals/tracing.h"

namespace attnops::nn::detail {
namespace {

constexpr int32_t kDropoutLevels = 65536;

/// These two decide the mask, so the backward pass draws it again.
struct DropoutMask {
  int64_t seed;
  int32_t threshold;
};

at::Tensor apply_mask(DropoutMask mask, const at::Tensor& x, const at::Tensor& residual,
                      at::ScalarType dtype);

/// The map is linear and diagonal, so each derivative is the same map again.
struct ApplyMaskAgain : torch_internals::BackwardRule {
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& given) {
    const at::Tensor& gradient = given[0];
    if (!gradient.defined()) {
      return {{}, {}};
    }
    auto& saved = context->saved_data;
    const DropoutMask mask{saved["seed"].toInt(), static_cast<int32_t>(saved["threshold"].toInt())};
    return {apply_mask(mask, gradient, {}, saved["dtype"].toScalarType()),
            saved["has_residual"].toBool() ? gradient : at::Tensor()};
  }
};

/// The result has `dtype`, and so must the residual. If that or x's is float64, both are.
at::Tensor apply_mask(DropoutMask mask, const at::Tensor& x, const at::Tensor& residual,
                      at::ScalarType dtype) {
  at::Tensor out = torch_internals::unwrapped_empty(x.sizes(), dtype);
  if (!ops::layers::is_bare(x) || !ops::layers::is_bare(residual)) {
    const at::Tensor kept = (x * apply_mask(mask, out.fill_(1), {}, dtype)).to(dtype);
    return residual.defined() ? residual + kept : kept;
  }
  const at::Tensor input = x.contiguous();
  const at::Tensor added = residual.defined() ? residual.contiguous() : residual;
  cpu::current_path().kernels->drop_out(
      {.count = out.numel(),
       .seed = static_cast<uint64_t>(mask.seed),
       .threshold = mask.threshold,
       .gain = core::dropout_gain(static_cast<double>(mask.threshold) / kDropoutLevels),
       .input = input.const_data_ptr(),
       .input_dtype = ops::core_dtype(x.scalar_type()),
       .residual = added.defined() ? added.const_data_ptr() : nullptr,
       .out = out.data_ptr(),
       .out_dtype = ops::core_dtype(dtype)});
  if (ops::layers::records_gradient(x, residual)) {
    torch_internals::add_node<ApplyMaskAgain>({x, residual}, {out}, [&](auto* context) {
      context->saved_data = {{"seed", mask.seed},
                             {"threshold", mask.threshold},
                             {"dtype", x.scalar_type()},
                             {"has_residual", residual.defined()}};
    });
  }
  return out;
}

}  // namespace

at::Tensor drop_out(const at::Tensor& x, double p, bool is_training, const at::Tensor& residual) {
  if (!is_training || p == 0 || p == 1 || !torch_internals::is_plain_cpu_tensor(x) ||
      x.numel() == 0 || torch_internals::is_tracing() || torch_internals::has_dispatch_mode()) {
    const at::Tensor kept = at::dropout(x, p, is_training);
    return residual.defined() ? residual + kept : kept;
  }
  const DropoutMask mask{at::randint(INT64_MAX, {1}, at::kLong).item<int64_t>(),
                         std::clamp(core::dropout_threshold(p), 1, kDropoutLevels - 1)};
  if (!residual.defined()) {
    return apply_mask(mask, x, {}, x.scalar_type());
  }
  TORCH_INTERNAL_ASSERT(residual.sizes() == x.sizes());
  // Under autocast, a block's output is narrower than the stream that it is added to.
  const at::ScalarType dtype = at::promoteTypes(x.scalar_type(), residual.scalar_type());
  return apply_mask(mask, dtype == at::kDouble ? x.to(dtype) : x, residual.to(dtype), dtype);
}

}  // namespace attnops::nn::detail

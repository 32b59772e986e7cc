#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/record_function.h>

#include <cmath>

#include "attnops/layers.h"
#include "cpu/paths.h"
#include "ops/common/check.h"
#include "ops/layers/plain_floats.h"
#include "torch_internals/memory.h"

namespace attnops {
namespace {

at::Tensor normalize_rows(bool is_centred, const at::Tensor& input, const at::Tensor& weight,
                          const at::Tensor& bias, double eps) {
  const char* op = is_centred ? "layer_norm" : "rms_norm";
  ATTNOPS_CHECK(op, weight.defined() && weight.dim() == 1, "weight must have 1 axis, got {}",
                ops::value_text(weight));
  const c10::SymInt width = weight.sym_size(0);
  ATTNOPS_CHECK(op,
                input.defined() && input.dim() > 0 && ops::holds_equal(input.sym_size(-1), width),
                "input's last axis must have weight's size {}, got {}", ops::text(width),
                ops::value_text(input));
  ATTNOPS_CHECK(op, !bias.defined() || ops::holds_equal_sizes(bias.sym_sizes(), weight.sym_sizes()),
                "bias must have shape [{}], got {}", ops::text(width), ops::shape_text(bias));
  ATTNOPS_CHECK(op, std::isfinite(eps) && eps >= 0, "eps must be finite and not negative, got {}",
                eps);
  if (!ops::layers::are_plain_floats(input, weight, bias) ||
      ops::layers::records_gradient(input, weight, bias) || input.numel() == 0) {
    return is_centred ? at::layer_norm_symint(input, width, weight, bias, eps)
                      : at::rms_norm_symint(input, width, weight, eps);
  }
  // On the CPU, at::rms_norm is seven operators, which a decoding step would notice.
  RECORD_FUNCTION("attnops::_normalize", c10::ArrayRef<const c10::IValue>());
  const at::Tensor rows = input.contiguous();
  const at::Tensor factors = weight.contiguous();
  const at::Tensor shifts = bias.defined() ? bias.contiguous() : bias;
  at::Tensor out = torch_internals::unwrapped_empty(rows.sizes(), at::kFloat);
  cpu::current_path().kernels->normalize(
      {rows.const_data_ptr<float>(), rows.numel() / rows.size(-1), rows.size(-1), is_centred,
       static_cast<float>(eps), factors.const_data_ptr<float>(),
       bias.defined() ? shifts.const_data_ptr<float>() : nullptr, out.data_ptr<float>()});
  return out;
}

}  // namespace

at::Tensor layer_norm(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                      double eps) {
  return normalize_rows(/*is_centred=*/true, input, weight, bias, eps);
}

at::Tensor rms_norm(const at::Tensor& input, const at::Tensor& weight, double eps) {
  return normalize_rows(/*is_centred=*/false, input, weight, {}, eps);
}

}  // namespace attnops

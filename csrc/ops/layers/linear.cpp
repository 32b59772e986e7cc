#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include <algorithm>
#include <array>

#include "attnops/layers.h"
#include "ops/common/check.h"
#include "ops/layers/packed_weight.h"
#include "ops/layers/plain_floats.h"
#include "ops/layers/product.h"

namespace attnops {
namespace ops::layers {
namespace {

cpu::Activation activation_named(std::string_view name) {
  constexpr std::array<std::string_view, 5> kNames{"none", "relu", "gelu", "gelu_tanh", "silu"};
  const auto index = std::ranges::find(kNames, name) - kNames.begin();
  ATTNOPS_CHECK("linear", index < std::ssize(kNames),
                R"(activation must be "none", "relu", "gelu", "gelu_tanh" or "silu", got "{}")",
                name);
  return static_cast<cpu::Activation>(index);
}

void validate_linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                     const FusedLinearOptions& options) {
  ATTNOPS_CHECK("linear", weight.defined() && weight.dim() == 2,
                "weight must have 2 axes (outputs, inputs), got {}", value_text(weight));
  ATTNOPS_CHECK(
      "linear",
      input.defined() && input.dim() > 0 && holds_equal(input.sym_size(-1), weight.sym_size(1)),
      "input's last axis must have weight's {} inputs, got {}", text(weight.sym_size(1)),
      value_text(input));
  ATTNOPS_CHECK(
      "linear",
      !bias.defined() || (bias.dim() == 1 && holds_equal(bias.sym_size(0), weight.sym_size(0))),
      "bias must have shape [{}], got {}", text(weight.sym_size(0)), shape_text(bias));
  ATTNOPS_CHECK("linear", !options.gated() || holds_equal(weight.sym_size(0) % 2, 0),
                "weight must have an even number of rows when gated, got {}", shape_text(weight));
  const at::Tensor& packed = options.packed();
  ATTNOPS_CHECK("linear", !packed.defined() || packed.sym_numel() == 0,
                "packed must come from pack_weight, got a tensor of shape {}", shape_text(packed));
}

at::Tensor activate(const at::Tensor& x, cpu::Activation activation) {
  switch (activation) {
    case cpu::Activation::Relu:
      return x.relu();
    case cpu::Activation::Gelu:
      return at::gelu(x);
    case cpu::Activation::GeluTanh:
      return at::gelu(x, "tanh");
    case cpu::Activation::Silu:
      return at::silu(x);
    case cpu::Activation::None:
      break;
  }
  return x;
}

/// In one pass, or undefined where ATen is faster.
at::Tensor fused_linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                        cpu::Activation activation, const FusedLinearOptions& options) {
  const auto copy = PackedWeight::of(options.packed());
  // The caller may have put another tensor in the weight's place.
  const std::optional<int64_t> first = copy ? copy->first_row_of(weight) : std::nullopt;
  if (input.numel() == 0 || weight.numel() == 0 || (!first && !beats_aten(input, weight))) {
    return {};
  }
  const int64_t parts = options.gated() ? 2 : 1;
  const int64_t outputs = weight.size(0) / parts;
  ATTNOPS_CHECK("linear", !first || std::ssize(copy->parts) == parts,
                "gated must be what pack_weight was given, got {}", options.gated());
  ATTNOPS_CHECK("linear", !first || parts == 1 || outputs == copy->parts[0].outputs,
                "weight must have all the rows that were packed when gated, got {}",
                shape_text(weight));
  const at::Tensor dense_bias = bias.defined() ? bias.contiguous() : bias;
  const auto part = [&](int64_t index) {
    return cpu::Affine{
        first ? &copy->parts[index] : nullptr,
        // A packed weight may have no memory of its own.
        first ? core::Slice() : slice_of(weight).from(index * outputs),
        bias.defined() ? dense_bias.const_data_ptr<float>() + index * outputs : nullptr};
  };
  cpu::LinearProblem problem;
  problem.columns = core::Range{0, outputs}.shifted(first.value_or(0));
  problem.map = part(0);
  problem.activation = activation;
  if (options.gated()) {
    problem.multiplier = part(1);
  }
  return run_linear(first ? *copy->kernels : *cpu::current_path().kernels, input, problem);
}

}  // namespace
}  // namespace ops::layers

at::Tensor linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                  const FusedLinearOptions& options) {
  using namespace ops::layers;
  const cpu::Activation activation = activation_named(options.activation());
  validate_linear(input, weight, bias, options);
  if (are_plain_floats(input, weight, bias) && !records_gradient(input, weight, bias)) {
    if (at::Tensor out = fused_linear(input, weight, bias, activation, options); out.defined()) {
      return out;
    }
  }
  const at::Tensor all = product(input, weight, bias);
  if (!options.gated()) {
    return activate(all, activation);
  }
  const c10::SymInt half = weight.sym_size(0) / 2;
  const std::vector<at::Tensor> halves = all.split_with_sizes_symint({half, half}, -1);
  return activate(halves[0], activation).mul(halves[1]);
}

}  // namespace attnops

#include "ops/layers/product.h"

#include <ATen/Context.h>
#include <ATen/ops/linear.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/layers/plain_floats.h"
#include "torch_internals/memory.h"
#include "torch_internals/write_watch.h"

namespace attnops::ops::layers {
namespace {

at::Tensor as_matrix(const at::Tensor& rows) {
  return rows.dim() == 2 ? rows : rows.reshape({-1, rows.size(-1)});
}

at::Tensor plain_product(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                         const at::Tensor& out = {}, bool adds = false) {
  const at::Tensor dense_bias = bias.defined() ? bias.contiguous() : bias;
  cpu::LinearProblem problem;
  problem.columns = {0, weight.size(0)};
  problem.map = {nullptr, slice_of(weight),
                 bias.defined() ? dense_bias.const_data_ptr<float>() : nullptr};
  problem.adds_to_out = adds;
  return run_linear(*cpu::current_path().kernels, input, problem, out);
}

struct LinearProduct : torch::autograd::Function<LinearProduct> {
  using Context = torch::autograd::AutogradContext;

  static at::Tensor forward(Context* context, const at::Tensor& input, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias) {
    // As ATen does, it keeps only what a wanted gradient needs.
    context->save_for_backward({weight.requires_grad() ? input : at::Tensor(),
                                input.requires_grad() ? weight : at::Tensor()});
    context->saved_data["has_bias"] = bias.has_value();
    return plain_product(input, weight, bias.value_or(at::Tensor()));
  }

  static torch::autograd::variable_list backward(Context* context,
                                                 const torch::autograd::variable_list& given) {
    const torch::autograd::variable_list saved = context->get_saved_variables();
    const at::Tensor gradient = as_matrix(given[0]);
    torch::autograd::variable_list results(3);
    if (context->needs_input_grad(0)) {
      results[0] = product(given[0], saved[1].t());
    }
    if (context->needs_input_grad(1)) {
      // The kernel first transposes its left factor here, so that should be the narrower one.
      const at::Tensor input = as_matrix(saved[0]);
      const bool swaps =
          input.size(0) * (gradient.size(1) - input.size(1)) > 4 * gradient.size(1) * input.size(1);
      results[1] = swaps ? product(input.t(), gradient.t()).t() : product(gradient.t(), input.t());
    }
    if (context->saved_data["has_bias"].toBool() && context->needs_input_grad(2)) {
      results[2] = gradient.sum(0);
    }
    return results;
  }
};

}  // namespace

// ATen's products are MKL's, which on a CPU that is not Intel's runs generic code at half the
// speed. With few rows, the time goes to reading the weights, which our kernel does faster on any.
bool beats_aten(const at::Tensor& input, const at::Tensor& weight) {
  constexpr int64_t kFewRows = 64;
  constexpr int64_t kManyWeights = int64_t{256} * 256;
  constexpr int64_t kLeastSide = 32;
  if (input.numel() == 0 || weight.numel() == 0) {
    return false;
  }
  if (!at::hasMKL()) {
    // On Arm, oneDNN asks for a pointer to write through, which would cost the packed copy.
    return at::hasMKLDNN() && torch_internals::WriteWatch::is_copied_on_write(weight);
  }
  if (std::min(weight.size(0), weight.size(1)) < kLeastSide ||
      cpu::current_path().name == "portable") {
    return false;
  }
  return !cpu::is_made_by_intel() ||
         (input.numel() <= kFewRows * weight.size(1) && weight.numel() >= kManyWeights);
}

core::Slice slice_of(const at::Tensor& matrix) {
  // Asking for a pointer to write through would drop a packed copy.
  return {static_cast<std::byte*>(const_cast<void*>(matrix.const_data_ptr())), core::DType::Float32,
          matrix.stride(0), matrix.stride(1)};
}

at::Tensor run_linear(const cpu::Kernels& kernels, const at::Tensor& input,
                      cpu::LinearProblem problem, at::Tensor out) {
  RECORD_FUNCTION("attnops::_linear", c10::ArrayRef<const c10::IValue>());
  const at::Tensor matrix = as_matrix(input);
  if (!out.defined()) {
    at::DimVector sizes(input.sizes());
    sizes.back() = problem.columns.size();
    out = torch_internals::unwrapped_empty(sizes, at::kFloat);
  }
  problem.input = slice_of(matrix);
  problem.rows = matrix.size(0);
  problem.inputs = matrix.size(1);
  problem.out = out.data_ptr<float>();
  kernels.linear(problem);
  return out;
}

at::Tensor product(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias) {
  if (!are_plain_floats(input, weight, bias) || !beats_aten(input, weight)) {
    return at::linear(input, weight, bias);
  }
  return records_gradient(input, weight, bias)
             ? LinearProduct::apply(input, weight,
                                    bias.defined() ? std::optional(bias) : std::nullopt)
             : plain_product(input, weight, bias);
}

void product_into(const at::Tensor& out, const at::Tensor& input, const at::Tensor& weight,
                  const at::Tensor& bias, bool adds) {
  if (are_plain_floats(out, input, weight, bias) && beats_aten(input, weight)) {
    plain_product(input, weight, bias, out, adds);
    return;
  }
  // Starting from the bias rounds a 16-bit result only once.
  if (bias.defined()) {
    adds ? out.add_(bias) : out.copy_(bias);
  }
  out.addmm_(input, weight.t(), /*beta=*/adds || bias.defined() ? 1 : 0);
}

}  // namespace attnops::ops::layers

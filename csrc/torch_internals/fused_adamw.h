#pragma once

#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/tensor.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/optim/adamw.h>

#include <vector>

// ATen's fused step of AdamW, which LibTorch's own optimizer does not call.
namespace attnops::torch_internals {

/// Under which Optimizer::state() keeps a parameter's state.
inline void* optimizer_key(const at::Tensor& parameter) {
  return parameter.unsafeGetTensorImpl();
}

/// One call's parameters, which share a device and a dtype.
class FusedAdamW {
 public:
  /// The CPU's kernel checks nothing: it reads every tensor as one flat array of the parameter's
  /// size. So the parameter must be such an array, and the others must be laid out as it is.
  static bool takes(const at::Tensor& parameter) {
    const at::ScalarType dtype = parameter.scalar_type();
    return (parameter.is_cpu() || parameter.is_cuda()) && parameter.layout() == at::kStrided &&
           !parameter.is_nested() && parameter.is_non_overlapping_and_dense() &&
           (dtype == at::kFloat || dtype == at::kDouble || dtype == at::kBFloat16 ||
            dtype == at::kHalf);
  }
  static bool takes_beside(const at::Tensor& parameter, const at::Tensor& other) {
    return other.defined() && takes(other) && other.device() == parameter.device() &&
           other.scalar_type() == parameter.scalar_type() && other.sizes() == parameter.sizes() &&
           other.strides() == parameter.strides();
  }

  explicit FusedAdamW(const torch::optim::AdamWOptions& options) : options_(&options) {}

  /// The state's `step` already counts the coming one.
  void add(const at::Tensor& parameter, const torch::optim::AdamWParamState& state) {
    parameters_.push_back(parameter);
    gradients_.push_back(parameter.grad());
    means_.push_back(state.exp_avg());
    mean_squares_.push_back(state.exp_avg_sq());
    if (options_->amsgrad()) {
      greatest_squares_.push_back(state.max_exp_avg_sq());
    }
    steps_.push_back(static_cast<float>(state.step()));
  }

  /// Needs gradients off, and at least one parameter.
  void step() const {
    const auto [beta1, beta2] = options_->betas();
    const at::Tensor steps = at::tensor(steps_, at::kFloat).to(parameters_[0].device());
    at::_fused_adamw_(parameters_, gradients_, means_, mean_squares_, greatest_squares_,
                      steps.unbind(), options_->lr(), beta1, beta2, options_->weight_decay(),
                      options_->eps(), options_->amsgrad(), /*maximize=*/false);
    // The kernel raises no version, so autograd would not refuse a graph that saved the old values.
    for (const at::Tensor& parameter : parameters_) {
      torch::autograd::impl::bump_version(parameter);
    }
  }

 private:
  const torch::optim::AdamWOptions* options_;
  std::vector<at::Tensor> parameters_, gradients_, means_, mean_squares_, greatest_squares_;
  std::vector<float> steps_;
};

}  // namespace attnops::torch_internals

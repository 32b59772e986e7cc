#include "ops/derivatives.h"

#include <ATen/SavedTensorHooks.h>
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/DynamicLayer.h>
#include <ATen/functorch/TensorWrapper.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/autograd.h>

namespace attnops::ops {
namespace {

template <class Predicate>
bool holds_at_any_level(const at::Tensor& tensor, const Predicate& holds) {
  if (!tensor.defined()) {
    return false;
  }
  if (holds(tensor)) {
    return true;
  }
  if (const auto* wrapper = at::functorch::maybeGetTensorWrapper(tensor)) {
    return holds_at_any_level(wrapper->value(), holds);
  }
  const auto* batched = at::functorch::maybeGetBatchedImpl(tensor);
  return batched != nullptr && holds_at_any_level(batched->value(), holds);
}

/// A graph of its own, as torch.func.vjp has. Autograd and the transforms around it see only the
/// plain operators that run inside, so nothing depends on what they track.
class GradientLevel {
 public:
  GradientLevel()
      : level_(at::functorch::initAndPushDynamicLayer(at::functorch::TransformType::Grad, {}, {},
                                                      at::GradMode::is_enabled())),
        // The user's hooks on saved tensors must not meet this level's wrappers.
        skipped_hooks_(at::SavedTensorDefaultHooks::set_tracing(true)) {}
  GradientLevel(const GradientLevel&) = delete;
  GradientLevel& operator=(const GradientLevel&) = delete;
  ~GradientLevel() {
    at::SavedTensorDefaultHooks::set_tracing(skipped_hooks_);
    at::functorch::popDynamicLayerAndDeleteMetadata();
  }

  at::Tensor lift(const at::Tensor& tensor) const {
    return at::functorch::makeTensorWrapper(at::functorch::unwrapIfDead(tensor), level_);
  }

  at::Tensor lower(const at::Tensor& tensor) const {
    const auto* wrapper = at::functorch::maybeGetTensorWrapper(tensor);
    return wrapper != nullptr && wrapper->level() == level_ ? wrapper->value() : tensor;
  }

 private:
  int64_t level_;
  bool skipped_hooks_;
};

}  // namespace

bool needs_formula(const Tensors& inputs, const Tensors& result_gradients) {
  const auto needs = [](const at::Tensor& tensor) {
    return holds_at_any_level(tensor, [](const at::Tensor& each) {
      return each._fw_grad(0).defined() || each.key_set().has(c10::DispatchKey::Batched);
    });
  };
  return std::ranges::any_of(inputs, needs) || std::ranges::any_of(result_gradients, needs);
}

bool varies_by_sample(const at::Tensor& tensor) {
  return holds_at_any_level(tensor, at::functorch::isBatchedTensor);
}

Tensors pull_back(const Formula& formula, const Tensors& inputs, const std::vector<bool>& wanted,
                  const Tensors& result_gradients) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const bool keeps_graph = at::GradMode::is_enabled();
  const GradientLevel level;
  const at::AutoGradMode records(true);
  Tensors lifted = inputs;
  Tensors variables;
  for (size_t n = 0; n < inputs.size(); ++n) {
    if (wanted[n]) {
      lifted[n] = variables.emplace_back(level.lift(inputs[n]).set_requires_grad(true));
    }
  }
  const Tensors results = formula(lifted);
  Tensors roots;
  Tensors root_gradients;
  for (size_t n = 0; n < results.size(); ++n) {
    if (result_gradients[n].defined() && results[n].requires_grad()) {
      roots.push_back(results[n]);
      root_gradients.push_back(level.lift(result_gradients[n]));
    }
  }
  const Tensors found = roots.empty()
                            ? Tensors(variables.size())
                            : torch::autograd::grad(roots, variables, root_gradients, keeps_graph,
                                                    keeps_graph, /*allow_unused=*/true);
  Tensors gradients(inputs.size());
  auto next = found.begin();
  for (size_t n = 0; n < inputs.size(); ++n) {
    if (wanted[n]) {
      gradients[n] = level.lower(next->defined() ? *next : at::zeros_like(lifted[n]));
      ++next;
    }
  }
  return gradients;
}

}  // namespace attnops::ops

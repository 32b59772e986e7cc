#include "torch_internals/functorch.h"

#include <ATen/SavedTensorHooks.h>
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/DynamicLayer.h>
#include <ATen/functorch/PlumbingHelper.h>
#include <ATen/functorch/TensorWrapper.h>

#include "torch_internals/autograd_state.h"

namespace attnops::torch_internals {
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

}  // namespace

bool has_tangent_or_older_vmap(const at::Tensor& tensor) {
  return holds_at_any_level(tensor, [](const at::Tensor& each) {
    return has_tangent(each) || each.key_set().has(c10::DispatchKey::Batched);
  });
}

bool varies_by_sample(const at::Tensor& tensor) {
  return holds_at_any_level(tensor, at::functorch::isBatchedTensor);
}

GradientLevel::GradientLevel()
    : level_(at::functorch::initAndPushDynamicLayer(at::functorch::TransformType::Grad, {}, {},
                                                    at::GradMode::is_enabled())),
      // The user's hooks on saved tensors must not meet this level's wrappers.
      skipped_hooks_(at::SavedTensorDefaultHooks::set_tracing(true)) {}

GradientLevel::~GradientLevel() {
  at::SavedTensorDefaultHooks::set_tracing(skipped_hooks_);
  at::functorch::popDynamicLayerAndDeleteMetadata();
}

at::Tensor GradientLevel::lift(const at::Tensor& tensor) const {
  return at::functorch::makeTensorWrapper(at::functorch::unwrapIfDead(tensor), level_);
}

at::Tensor GradientLevel::lower(const at::Tensor& tensor) const {
  const auto* wrapper = at::functorch::maybeGetTensorWrapper(tensor);
  return wrapper != nullptr && wrapper->level() == level_ ? wrapper->value() : tensor;
}

VmapLevel::VmapLevel() {
  const auto layer = at::functorch::maybeCurrentDynamicLayer();
  TORCH_CHECK(layer, "attnops: a tensor of a vmap must be used inside it, got one that escaped");
  level_ = layer->layerId();
  count_ = layer->batchSize();
}

bool VmapLevel::varies(const at::Tensor& tensor) const {
  return tensor.defined() && at::functorch::isBatchedAtLevel(tensor, level_);
}

at::Tensor VmapLevel::in_front(const at::Tensor& tensor) const {
  const auto [whole, axis] = at::functorch::unwrapTensorAtLevel(tensor, level_);
  if (axis) {
    return whole.movedim(*axis, 0);
  }
  c10::SymDimVector sizes{count_};
  sizes.append(tensor.sym_sizes().begin(), tensor.sym_sizes().end());
  return tensor.expand_symint(sizes);
}

at::Tensor VmapLevel::from_front(const at::Tensor& whole) const {
  return at::functorch::makeBatched(whole, std::optional<int64_t>(0), level_);
}

}  // namespace attnops::torch_internals

#include "ops/samples.h"

#include <ATen/ExpandUtils.h>
#include <ATen/functorch/PlumbingHelper.h>

#include <algorithm>

namespace attnops::ops {

Samples::Samples() {
  const auto layer = at::functorch::maybeCurrentDynamicLayer();
  TORCH_CHECK(layer, "attnops: a tensor of a vmap must be used inside it, got one that escaped");
  level_ = layer->layerId();
  count_ = layer->batchSize();
}

bool Samples::varies(const at::Tensor& tensor) const {
  return tensor.defined() && at::functorch::isBatchedAtLevel(tensor, level_);
}

bool Samples::any_varies(at::TensorList tensors) const {
  return std::ranges::any_of(tensors, [&](const at::Tensor& tensor) { return varies(tensor); });
}

at::Tensor Samples::in_front(const at::Tensor& tensor) const {
  const auto [whole, axis] = at::functorch::unwrapTensorAtLevel(tensor, level_);
  if (axis) {
    return whole.movedim(*axis, 0);
  }
  c10::SymDimVector sizes{count_};
  sizes.append(tensor.sym_sizes().begin(), tensor.sym_sizes().end());
  return tensor.expand_symint(sizes);
}

std::vector<at::Tensor> Samples::in_front(at::TensorList tensors) const {
  std::vector<at::Tensor> wholes;
  for (const at::Tensor& tensor : tensors) {
    wholes.push_back(in_front(tensor));
  }
  return wholes;
}

at::Tensor Samples::from_front(const at::Tensor& whole) const {
  return at::functorch::makeBatched(whole, std::optional<int64_t>(0), level_);
}

at::Tensor Samples::fold(const at::Tensor& tensor, const SharedAxis& shared) const {
  if (!tensor.defined()) {
    return tensor;
  }
  at::Tensor whole = in_front(tensor);
  while (whole.dim() <= std::max(shared.rank, -shared.axis)) {
    whole = whole.unsqueeze(1);
  }
  whole = whole.movedim(0, shared.axis - 1);
  c10::SymDimVector sizes(whole.sym_sizes());
  sizes[sizes.size() + shared.axis] = shared.size;
  return whole.expand_symint(sizes).flatten(shared.axis - 1, shared.axis);
}

at::Tensor Samples::unfold(const at::Tensor& whole, int64_t axis, c10::SymIntArrayRef sizes) const {
  c10::SymDimVector wanted{count_};
  wanted.append(sizes.begin(), sizes.end());
  if (TORCH_GUARD_OR_FALSE(count_.sym_eq(0))) {
    return from_front(whole.reshape_symint(wanted));
  }
  const at::Tensor apart =
      whole.unflatten_symint(axis, {count_, whole.sym_size(axis) / count_}).movedim(axis - 1, 0);
  c10::SymDimVector padded = wanted;
  padded.insert(padded.begin() + 1, apart.dim() - wanted.size(), c10::SymInt(1));
  return from_front(at::sum_to(apart, padded).reshape_symint(wanted));
}

}  // namespace attnops::ops

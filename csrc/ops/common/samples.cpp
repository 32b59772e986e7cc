#include "ops/common/samples.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/stack.h>

namespace attnops::ops {

bool Samples::any_varies(at::TensorList tensors) const {
  return std::ranges::any_of(tensors, [&](const at::Tensor& tensor) { return varies(tensor); });
}

Tensors Samples::one_by_one(const std::function<Tensors(int64_t)>& results_of) const {
  Tensors results = results_of(0);
  std::vector<Tensors> all(results.size());
  for (int64_t index = 0; count() > index; ++index) {
    results = index == 0 ? results : results_of(index);
    for (size_t n = 0; n < results.size(); ++n) {
      all[n].push_back(results[n]);
    }
  }
  for (size_t n = 0; n < results.size(); ++n) {
    results[n] = results[n].defined() ? from_front(at::stack(all[n])) : at::Tensor();
  }
  return results;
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
  c10::SymDimVector wanted{count()};
  wanted.append(sizes.begin(), sizes.end());
  if (TORCH_GUARD_OR_FALSE(count().sym_eq(0))) {
    return from_front(whole.reshape_symint(wanted));
  }
  const at::Tensor apart =
      whole.unflatten_symint(axis, {count(), whole.sym_size(axis) / count()}).movedim(axis - 1, 0);
  c10::SymDimVector padded = wanted;
  padded.insert(padded.begin() + 1, apart.dim() - wanted.size(), c10::SymInt(1));
  return from_front(at::sum_to(apart, padded).reshape_symint(wanted));
}

}  // namespace attnops::ops

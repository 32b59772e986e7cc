#include "ops/common/operators.h"

#include "attnops/attention.h"
#include "ops/merge/declarations.h"

template struct attnops::ops::Dispatch<attnops::ops::merge::Family>;

namespace attnops::ops::merge {

TORCH_LIBRARY_FRAGMENT(attnops, library) {
  define_family<Family>(
      library, "merge_attention(Tensor[] outputs, Tensor[] lses) -> (Tensor out, Tensor lse)",
      "_merge_attention_backward(Tensor[] outputs, Tensor[] lses, Tensor out_gradient, "
      "Tensor lse_gradient) -> Tensor[]",
      "_plain_merge_attention(Tensor[] outputs, Tensor[] lses) -> (Tensor, Tensor)");
}

// Parts of different precisions are merged in the widest, as autocast does for torch.cat.
void Call::cast_for_autocast(c10::DeviceType device) {
  if (std::ranges::adjacent_find(outputs, std::not_equal_to(), &at::Tensor::scalar_type) !=
      outputs.end()) {
    outputs = at::autocast::cached_cast(at::kFloat, at::TensorList(outputs), device);
  }
  lses = at::autocast::cached_cast(at::kFloat, at::TensorList(lses), device);
}

}  // namespace attnops::ops::merge

namespace attnops {

std::tuple<at::Tensor, at::Tensor> merge_attention(at::TensorList outputs, at::TensorList lses) {
  ops::merge::Call call{outputs.vec(), lses.vec()};
  const ops::merge::Results results = ops::run_call<ops::merge::Family>(call);
  return {results.out, results.lse};
}

}  // namespace attnops

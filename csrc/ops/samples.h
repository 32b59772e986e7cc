#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <vector>

namespace attnops::ops {

/// An axis of a tensor, which the samples are to share.
struct SharedAxis {
  int64_t axis;      // from the end, so negative
  c10::SymInt size;  // for one sample. A tensor that broadcasts along the axis is expanded
  int64_t rank = 0;  // the tensor gets axes of 1 in front until it has this many, and that axis
};

/// The samples of the innermost vmap, for any operator's batching rule. While this lives, operators
/// see the tensors of all samples together, which are called whole.
class Samples {
 public:
  Samples();

  const c10::SymInt& count() const { return count_; }
  bool varies(const at::Tensor& tensor) const;
  bool any_varies(at::TensorList tensors) const;

  /// The whole, (count, ...). That of a tensor which does not vary is a view.
  at::Tensor in_front(const at::Tensor& tensor) const;
  std::vector<at::Tensor> in_front(at::TensorList tensors) const;
  at::Tensor from_front(const at::Tensor& whole) const;

  /// The whole, with the samples one after another along an axis. Undefined stays undefined.
  at::Tensor fold(const at::Tensor& tensor, const SharedAxis& shared) const;
  /// The inverse, for a result whose samples have these sizes. It sums where those broadcast.
  at::Tensor unfold(const at::Tensor& whole, int64_t axis, c10::SymIntArrayRef sizes) const;

 private:
  c10::impl::ExcludeDispatchKeyGuard below_vmap_{c10::DispatchKey::FuncTorchBatched};
  int64_t level_;
  c10::SymInt count_;
};

}  // namespace attnops::ops

#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/stack.h>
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

  /// One sample's tensor. Undefined stays undefined.
  at::Tensor pick(const at::Tensor& tensor, int64_t index) const {
    return varies(tensor) ? in_front(tensor).select(0, index) : tensor;
  }

  /// A call for each sample. results_of(index) gives an array of tensors.
  template <class ResultsOf>
  auto one_by_one(const ResultsOf& results_of) const {
    auto results = results_of(0);
    std::vector<std::vector<at::Tensor>> all(results.size());
    for (int64_t index = 0; count_ > index; ++index) {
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

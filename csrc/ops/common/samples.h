#pragma once

#include <functional>
#include <map>

#include "ops/common/record.h"
#include "torch_internals/functorch.h"

namespace attnops::ops {

/// An axis of a tensor, which the samples of a vmap are to share.
struct SharedAxis {
  int64_t axis;      // from the end, so negative
  c10::SymInt size;  // for one sample. A tensor that broadcasts along the axis is expanded
  int64_t rank = 0;  // the tensor gets axes of 1 in front until it has this many, and that axis
};

/// How all samples go into one call, by the names of its arguments and results.
struct Folding {
  /// A gradient has the axis of its tensor. A tensor that has none serves all samples as it is.
  std::map<std::string_view, SharedAxis> axes;
  /// For one sample: of each result, and of an input's gradient where they are not the input's.
  std::map<std::string_view, c10::SymDimVector> sizes;
};

/// The samples of the innermost vmap.
class Samples : public torch_internals::VmapLevel {
 public:
  bool any_varies(at::TensorList tensors) const;

  /// One sample's tensor. Undefined stays undefined.
  at::Tensor pick(const at::Tensor& tensor, int64_t index) const {
    return varies(tensor) ? in_front(tensor).select(0, index) : tensor;
  }

  /// Joins results_of(index) for each sample.
  Tensors one_by_one(const std::function<Tensors(int64_t)>& results_of) const;

  /// The whole, with the samples one after another along an axis. Undefined stays undefined.
  at::Tensor fold(const at::Tensor& tensor, const SharedAxis& shared) const;
  /// The inverse, for a result whose samples have these sizes. It sums where those broadcast.
  at::Tensor unfold(const at::Tensor& whole, int64_t axis, c10::SymIntArrayRef sizes) const;
};

}  // namespace attnops::ops

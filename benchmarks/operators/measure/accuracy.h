#pragma once

#include <optional>
#include <vector>

#include "operators/ways/way.h"

namespace attnops::bench {

/// The float64 result of the plain formula, on the middle sample's first group of heads.
class Reference {
 public:
  /// Nothing with dropout, whose masks differ between ways, or if even the slice is too large.
  static std::optional<Reference> compute(const Problem& problem, const Inputs& inputs,
                                          double budget_bytes);

  /// The largest error as a share of the largest reference value (taken as at least 1): the worst
  /// over the result and, in training, the operands' gradients. NaN if any element is.
  double error_of(const Way& way) const;

 private:
  explicit Reference(const Problem& problem);

  /// The reference's part of an operand, a result or a gradient, as a padded batch of one.
  at::Tensor slice(const at::Tensor& tensor, bool packed) const;
  Problem sliced_problem() const;
  Inputs sliced_inputs(const Inputs& inputs) const;

  Problem problem_;
  int64_t sample_;
  int64_t key_heads_;
  std::vector<at::Tensor> expected_;
};

}  // namespace attnops::bench

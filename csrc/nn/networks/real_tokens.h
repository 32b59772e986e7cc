#pragma once

#include <optional>

#include "attnops/nn/masks.h"
#include "nn/checks.h"

namespace attnops::nn::detail {

/// The tokens of a padded batch (B, S, E) that come before each sequence's trailing padding.
class RealTokens {
 public:
  /// For checked padding. None if the batch is empty, or if the padding's values cannot be read for
  /// free: on a GPU, or while tracing.
  static std::optional<RealTokens> find(const at::Tensor& input, const Padding& padding);

  /// The share of the batch's positions that `pack` drops.
  double dropped_share() const;

  /// (B, S, width) -> (tokens, width), and back with zeros for the padding.
  at::Tensor pack(const at::Tensor& padded) const;
  at::Tensor unpack(const at::Tensor& packed) const;

  Packing packing;
  /// Whether the mask hides any of these tokens. Those still count towards distances.
  bool has_gaps = false;

 private:
  int64_t batch_ = 0, length_ = 0;
  at::Tensor rows_;  // of the padded batch, flattened. Undefined if they are all of them
};

/// A model's logits(features), (B, T, E) -> (B, T, V), with 0 for the padding if there is much.
template <typename Logits>
at::Tensor logits_without_padding(const at::Tensor& features, const Padding& padding,
                                  const Logits& logits) {
  // Unpacking copies the logits, which a smaller saving in the product would not repay.
  constexpr double kLeastShare = 0.25;
  const std::optional<RealTokens> real = RealTokens::find(features, padding);
  return real && real->dropped_share() >= kLeastShare ? real->unpack(logits(real->pack(features)))
                                                      : logits(features);
}

}  // namespace attnops::nn::detail

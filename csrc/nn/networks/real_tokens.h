#pragma once

#include <optional>

#include "attnops/nn/masks.h"

namespace attnops::nn::detail {

/// The tokens of a padded batch (B, S, E) that come before each sequence's trailing padding.
class RealTokens {
 public:
  /// For checked masks. None if there is no such padding, or if the masks' values cannot be read
  /// for free: on a GPU, or while tracing.
  static std::optional<RealTokens> find(const at::Tensor& source, const SequenceMasks& masks);

  /// (B, S, E) -> (tokens, E), and back with zeros for the padding.
  at::Tensor pack(const at::Tensor& padded) const;
  at::Tensor unpack(const at::Tensor& packed) const;

  Packing packing;
  /// Whether source_mask hides any of these tokens. Those still count towards distances.
  bool has_gaps = false;

 private:
  int64_t batch_ = 0, length_ = 0;
  at::Tensor rows_;  // of the padded batch, flattened
};

}  // namespace attnops::nn::detail

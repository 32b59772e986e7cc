#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "operators/cases/problem.h"

namespace attnops::bench {

/// The seeded random tensors of a problem, which ours and native share. What a problem does not
/// use is undefined. In training, the operands and the learned tensors require a gradient.
struct Inputs {
  /// Query, key and value, (B, H, rows, D); no value for the weights. For Merge: two outputs, and
  /// then their lses, (B, H, L).
  std::vector<at::Tensor> operands;
  /// Shaped like the result, and zero in the rows beyond a sample's length. Training only.
  at::Tensor grad_output;
  at::Tensor mask;
  at::Tensor score_weight;   ///< (H, D)
  at::Tensor relative_bias;  ///< (H, 2R+1)
  at::Tensor alibi_slopes;   ///< (H)
  at::Tensor lengths;        ///< (B)
};

Inputs make_inputs(const Problem& problem, const Setup& setup);

/// The same values, with the operands and grad_output as (tokens, H, D).
Inputs pack_sequences(const Problem& problem, Inputs inputs);

/// bool (L, S): what causality and the window leave visible.
at::Tensor band_mask(const Problem& problem);

/// The query-key pairs that count, over all samples and heads.
double visible_pairs(const Problem& problem, const Inputs& inputs);

}  // namespace attnops::bench

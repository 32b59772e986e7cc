#pragma once

#include <ATen/core/Tensor.h>
#include <torch/arg.h>

#include <cstdint>
#include <optional>
#include <string>

namespace attnops {

/// The optional arguments of the attention operators, under the names that their schemas use.
/// An undefined tensor stands for None. docs/reference/operators.md gives the full rules.
///
///     attnops::attention(q, k, v, attnops::AttentionOptions().is_causal(true).window_left(128));
struct AttentionOptions {
  /// Broadcasts to (..., Hq, L, S). A bool mask is true where a key is visible; a float mask is
  /// added to the scores.
  TORCH_ARG(at::Tensor, attn_mask);
  /// Probability of dropping each attention weight. Applies whenever it is above 0.
  TORCH_ARG(double, dropout_p) = 0.0;
  /// Hides the keys after the query's position.
  TORCH_ARG(bool, is_causal) = false;
  /// Multiplies the scores. Default: 1/sqrt(D) for "dot", sqrt(D) for "cosine", 1 for "additive".
  TORCH_ARG(std::optional<double>, scale);
  /// Lets the key and value head counts be any divisors of the query's.
  TORCH_ARG(bool, enable_gqa) = false;
  /// "dot", "cosine" or "additive".
  TORCH_ARG(std::string, score) = "dot";
  /// The additive score's vector, (D) or (Hq, D).
  TORCH_ARG(at::Tensor, score_weight);
  /// Bounds each scaled score s as softcap * tanh(s / softcap).
  TORCH_ARG(std::optional<double>, softcap);
  /// How many keys before its position a query sees. Default: all.
  TORCH_ARG(std::optional<int64_t>, window_left);
  /// How many keys after its position a query sees. Default: all.
  TORCH_ARG(std::optional<int64_t>, window_right);
  /// Shifts the queries so that the last one sits at the last key.
  TORCH_ARG(bool, align_end) = false;
  /// (Hq or 1, 2R+1): a bias for each key-minus-query distance, clamped to [-R, R].
  TORCH_ARG(at::Tensor, relative_bias);
  /// (Hq): subtracts slope * |distance| from the scores.
  TORCH_ARG(at::Tensor, alibi_slopes);
  /// The position of the first query. May be negative.
  TORCH_ARG(int64_t, query_offset) = 0;
  /// (B), int32 or int64: how many queries of each sample are real.
  TORCH_ARG(at::Tensor, query_lengths);
  /// (B), int32 or int64: how many keys of each sample are real.
  TORCH_ARG(at::Tensor, key_lengths);
  /// "int8" allows products in 8 bits, with an error of up to 3%. For inference only.
  TORCH_ARG(std::optional<std::string>, precision);
};

}  // namespace attnops

#pragma once

#include <ATen/core/Tensor.h>
#include <torch/arg.h>

#include <optional>
#include <string>

#include "attnops/export.h"

// Attention over the edges of a graph. docs/reference/graphs.md gives the full rules.
namespace attnops {

///     attnops::graph_attention(q, k, v, edge_index,
///     GraphOptions().score("leaky").score_weight(w));
struct GraphOptions {
  /// (E, Hq or 1): added to each edge's logit. -inf hides the edge.
  TORCH_ARG(at::Tensor, edge_bias);
  /// (E, Hk, D) and (E, Hv, Dv): added to each edge's key and value.
  TORCH_ARG(at::Tensor, edge_key);
  TORCH_ARG(at::Tensor, edge_value);
  /// These are as in AttentionOptions. The score may also be "leaky", which is GATv2's.
  TORCH_ARG(double, dropout_p) = 0.0;
  TORCH_ARG(std::optional<double>, scale);
  TORCH_ARG(bool, enable_gqa) = false;
  TORCH_ARG(std::string, score) = "dot";
  TORCH_ARG(at::Tensor, score_weight);
  TORCH_ARG(std::optional<double>, softcap);
  /// Of the leaky score.
  TORCH_ARG(double, negative_slope) = 0.2;
};

/// query (N, Hq, D), key (M, Hk, D) and value (M, Hv, Dv) -> (N, Hq, Dv). Edge e goes from key
/// edge_index[0][e] to query edge_index[1][e], and the edges may come in any order.
ATTNOPS_API at::Tensor graph_attention(const at::Tensor& query, const at::Tensor& key,
                                       const at::Tensor& value, const at::Tensor& edge_index,
                                       const GraphOptions& options = {});

/// Each edge's softmax weight, (E, Hq). It refuses edge_value and dropout_p.
ATTNOPS_API at::Tensor graph_attention_weights(const at::Tensor& query, const at::Tensor& key,
                                               const at::Tensor& edge_index,
                                               const GraphOptions& options = {});

}  // namespace attnops

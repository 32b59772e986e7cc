#pragma once

#include <ATen/core/Tensor.h>
#include <torch/arg.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "attnops/export.h"

// Attention over each pixel's window, on 1 to 3 axes. See docs/reference/neighborhoods.md.
namespace attnops {

/// Each list has an entry for each axis, or is empty for its default.
///
///     attnops::neighborhood_attention(q, k, v, NeighborhoodOptions({7, 7}).dilation({2, 2}));
struct NeighborhoodOptions {
  explicit NeighborhoodOptions(std::vector<int64_t> kernel_size)
      : kernel_size_(std::move(kernel_size)) {}
  explicit NeighborhoodOptions(std::initializer_list<int64_t> kernel_size)
      : kernel_size_(kernel_size) {}

  TORCH_ARG(std::vector<int64_t>, kernel_size);
  /// "slide" moves inwards at a border, "clip" is cut by it, and "block" is fixed, as in Swin.
  TORCH_ARG(std::string, window) = "slide";
  /// This many neighbouring queries share a window. Default: 1.
  TORCH_ARG(std::vector<int64_t>, stride);
  /// The distance between a window's keys. Default: 1.
  TORCH_ARG(std::vector<int64_t>, dilation);
  /// Where the first whole block starts. Default: 0.
  TORCH_ARG(std::vector<int64_t>, shift);
  /// Hides the keys after the query, on that axis.
  TORCH_ARG(std::vector<bool>, is_causal);
  /// (Hq or 1, 2 k1 - 1, ..., 2 kn - 1): a bias for each displacement, key minus query.
  TORCH_ARG(at::Tensor, relative_bias);
  /// (B, X1, ..., Xn), bool: true where a key is visible.
  TORCH_ARG(at::Tensor, key_mask);
  /// These are as in AttentionOptions.
  TORCH_ARG(double, dropout_p) = 0.0;
  TORCH_ARG(std::optional<double>, scale);
  TORCH_ARG(bool, enable_gqa) = false;
  TORCH_ARG(std::string, score) = "dot";
  TORCH_ARG(at::Tensor, score_weight);
  TORCH_ARG(std::optional<double>, softcap);
};

/// query (B, X1, ..., Xn, Hq, D), and key and value likewise -> (B, X1, ..., Xn, Hq, Dv).
ATTNOPS_API at::Tensor neighborhood_attention(const at::Tensor& query, const at::Tensor& key,
                                              const at::Tensor& value,
                                              const NeighborhoodOptions& options);

/// That result, and the log of each softmax's denominator, (B, X1, ..., Xn, Hq).
ATTNOPS_API std::tuple<at::Tensor, at::Tensor> neighborhood_attention_with_lse(
    const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const NeighborhoodOptions& options);

}  // namespace attnops

#pragma once

#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_module_holder.h>
#include <torch/nn/modules/linear.h>

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "attnops/export.h"
#include "attnops/nn/storable.h"

namespace attnops::nn {

struct NeighborhoodAttentionOptions {
  NeighborhoodAttentionOptions(int64_t embed_dim, int64_t num_heads,
                               std::vector<int64_t> kernel_size)
      : embed_dim_(embed_dim), num_heads_(num_heads), kernel_size_(std::move(kernel_size)) {}

  /// E, the channels of the input and of the output.
  TORCH_ARG(int64_t, embed_dim);
  /// H. Must divide embed_dim.
  TORCH_ARG(int64_t, num_heads);
  /// These six are as in NeighborhoodOptions.
  TORCH_ARG(std::vector<int64_t>, kernel_size);
  TORCH_ARG(std::string, window) = "slide";
  TORCH_ARG(std::vector<int64_t>, stride);
  TORCH_ARG(std::vector<int64_t>, dilation);
  TORCH_ARG(std::vector<int64_t>, shift);
  TORCH_ARG(std::vector<bool>, is_causal);
  /// Whether to learn a bias for each head and displacement.
  TORCH_ARG(bool, relative_bias) = false;
  /// These five are as in MultiheadAttentionOptions.
  TORCH_ARG(std::optional<int64_t>, num_kv_heads);
  TORCH_ARG(bool, bias) = true;
  TORCH_ARG(double, dropout) = 0.0;
  TORCH_ARG(std::string, score) = "dot";
  TORCH_ARG(std::optional<double>, scale);
  /// As in AttentionOptions.
  TORCH_ARG(std::optional<double>, softcap);
};

/// Self-attention within windows, with its projections. The parameters have the names and shapes of
/// those of Python's attnops.nn.NeighborhoodAttention.
class ATTNOPS_API NeighborhoodAttentionImpl : public detail::Storable<NeighborhoodAttentionImpl> {
 public:
  explicit NeighborhoodAttentionImpl(NeighborhoodAttentionOptions module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// x (B, X1, ..., Xn, E), of any size -> the same shape. key_mask (B, X1, ..., Xn) is true at the
  /// pixels that may be attended to.
  at::Tensor forward(const at::Tensor& x, const at::Tensor& key_mask = {});

  NeighborhoodAttentionOptions options;
  torch::nn::Linear qkv{nullptr};  // the query's rows, then the key's, then the value's
  torch::nn::Linear proj{nullptr};
  at::Tensor relative_bias;  // (H, 2 k1 - 1, ..., 2 kn - 1)
  at::Tensor score_weight;   // (H, D), for the additive score

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())})

 private:
  void check_parts() const override;
  detail::TensorMembers tensor_members() const override;

  NeighborhoodAttentionOptions built_with_;
};

TORCH_MODULE(NeighborhoodAttention);

}  // namespace attnops::nn

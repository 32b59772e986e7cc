#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/linear.h>

#include <array>
#include <cstdint>
#include <ostream>

#include "attnops/export.h"
#include "attnops/nn/masks.h"

namespace attnops::nn {

struct MultiheadAttentionOptions {
  MultiheadAttentionOptions(int64_t embed_dim, int64_t num_heads)
      : embed_dim_(embed_dim), num_heads_(num_heads) {}

  /// E, the width of the inputs and of the output.
  TORCH_ARG(int64_t, embed_dim);
  /// Must divide embed_dim.
  TORCH_ARG(int64_t, num_heads);
  /// Probability of dropping each attention weight in training.
  TORCH_ARG(double, dropout) = 0.0;
};

/// Self- or cross-attention with learned projections. The parameters have the names and shapes of
/// those of Python's torch.nn.MultiheadAttention.
class ATTNOPS_API MultiheadAttentionImpl : public torch::nn::Cloneable<MultiheadAttentionImpl> {
 public:
  MultiheadAttentionImpl(int64_t embed_dim, int64_t num_heads)
      : MultiheadAttentionImpl(MultiheadAttentionOptions(embed_dim, num_heads)) {}
  explicit MultiheadAttentionImpl(const MultiheadAttentionOptions& module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// query (B, L, E), key (B, S, E), value (B, S, E) -> (B, L, E). Arguments that are the same
  /// tensor share one projection.
  at::Tensor forward(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const AttentionMasks& masks = {});

  MultiheadAttentionOptions options;

 private:
  /// The projected query, key and value, each (B, length, E).
  std::array<at::Tensor, 3> project(const at::Tensor& query, const at::Tensor& key,
                                    const at::Tensor& value) const;

  at::Tensor in_proj_weight_;  // (3E, E): the query's rows, then the key's, then the value's
  at::Tensor in_proj_bias_;    // (3E)
  torch::nn::Linear out_proj_{nullptr};
};

TORCH_MODULE(MultiheadAttention);

}  // namespace attnops::nn

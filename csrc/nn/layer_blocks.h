#pragma once

#include <torch/nn/modules/linear.h>

#include "attnops/nn/layer_options.h"
#include "attnops/nn/multihead_attention.h"
#include "attnops/nn/norm.h"
#include "nn/dropout.h"

// The pieces that encoder and decoder layers share. They are functions, not modules, because a
// module would add a level to the parameters' names.
namespace attnops::nn::detail {

MultiheadAttentionOptions cross_attention_options(const LayerOptions& options);
MultiheadAttentionOptions self_attention_options(const LayerOptions& options);
torch::nn::Linear make_linear1(const LayerOptions& options);
torch::nn::Linear make_linear2(const LayerOptions& options);

/// linear2(dropout(activation(linear1(x)))).
at::Tensor feed_forward(const at::Tensor& x, torch::nn::Linear& linear1, torch::nn::Linear& linear2,
                        const LayerOptions& options, bool is_training);

/// x + dropout(block(x)), with `norm` on the block's input (pre-norm) or on the sum (post-norm).
template <typename Block>
at::Tensor residual(const at::Tensor& x, const Block& block, Norm& norm,
                    const LayerOptions& options, bool is_training) {
  if (options.norm_first()) {
    return x + drop_out(block(norm(x)), options.dropout(), is_training);
  }
  return norm(x + drop_out(block(x), options.dropout(), is_training));
}

}  // namespace attnops::nn::detail

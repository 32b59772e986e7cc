#pragma once

#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include <ostream>

#include "attnops/nn/layer_options.h"
#include "attnops/nn/multihead_attention.h"

// The pieces that encoder and decoder layers share. They are functions, not modules, because a
// module would add a level to the parameters' names.
namespace attnops::nn::detail {

MultiheadAttention make_attention(const LayerOptions& options);
torch::nn::LayerNorm make_norm(const LayerOptions& options);
void print_options(std::ostream& stream, const LayerOptions& options);

/// linear2(dropout(relu(linear1(x)))).
at::Tensor feed_forward(const at::Tensor& x, torch::nn::Linear& linear1, torch::nn::Linear& linear2,
                        const LayerOptions& options, bool is_training);

/// x + dropout(block(x)), with `norm` on the block's input (pre-norm) or on the sum (post-norm).
template <typename Block>
at::Tensor residual(const at::Tensor& x, const Block& block, torch::nn::LayerNorm& norm,
                    const LayerOptions& options, bool is_training) {
  if (options.norm_first()) {
    return x + at::dropout(block(norm(x)), options.dropout(), is_training);
  }
  return norm(x + at::dropout(block(x), options.dropout(), is_training));
}

}  // namespace attnops::nn::detail

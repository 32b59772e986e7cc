#pragma once

#include <torch/nn/modules/linear.h>

#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_layer.h"
#include "attnops/nn/layer_options.h"
#include "attnops/nn/multihead_attention.h"
#include "attnops/nn/norm.h"
#include "nn/layers/dropout.h"

// The pieces that encoder and decoder layers share. They are functions, not modules, because a
// module would add a level to the parameters' names.
namespace attnops::nn::detail {

MultiheadAttentionOptions cross_attention_options(const LayerOptions& options);
MultiheadAttentionOptions self_attention_options(const LayerOptions& options);
torch::nn::Linear make_linear1(const LayerOptions& options);
torch::nn::Linear make_linear2(const LayerOptions& options);

/// A layer's options as these parts of it have them. Every call reads the others from `options`.
LayerOptions options_in_parts(LayerOptions options, const MultiheadAttentionOptions& attention,
                              const MultiheadAttentionOptions& self_attention, const NormImpl& norm,
                              const torch::nn::Linear& linear1, const torch::nn::Linear& linear2);
/// linear2(dropout(activation(linear1(x)))), for either kind of layer.
template <typename Layer>
at::Tensor feed_forward(const Layer& layer, const at::Tensor& x);

/// x + dropout(block(x)), with `norm` on the block's input (pre-norm) or on the sum (post-norm).
template <typename Block>
at::Tensor residual(const at::Tensor& x, const Block& block, Norm& norm,
                    const LayerOptions& options, bool is_training) {
  if (options.norm_first()) {
    return drop_out(block(norm(x)), options.dropout(), is_training, x);
  }
  return norm(drop_out(block(x), options.dropout(), is_training, x));
}

/// An encoder layer's checks, and its attention within a padded batch.
void check_source(const EncoderLayerImpl& layer, const at::Tensor& source,
                  const SequenceMasks& masks);
at::Tensor attend_within(EncoderLayerImpl& layer, const at::Tensor& x, const SequenceMasks& masks);

/// The same for a decoder layer, and its attention to a padded memory.
void check_target(const DecoderLayerImpl& layer, const at::Tensor& target, const at::Tensor& memory,
                  const SequenceMasks& masks);
at::Tensor attend_within(DecoderLayerImpl& layer, const at::Tensor& x, const SequenceMasks& masks);
at::Tensor attend_across(DecoderLayerImpl& layer, const at::Tensor& x, const at::Tensor& memory,
                         const SequenceMasks& masks);

/// An encoder layer's two blocks, on tokens in any arrangement that `attend` takes.
template <typename Attend>
at::Tensor encode(EncoderLayerImpl& layer, const at::Tensor& source, const Attend& attend) {
  const auto transform = [&](const at::Tensor& x) { return feed_forward(layer, x); };
  const at::Tensor x = residual(source, attend, layer.norm1, layer.options, layer.is_training());
  return residual(x, transform, layer.norm2, layer.options, layer.is_training());
}

/// A decoder layer's three, likewise.
template <typename AttendToSelf, typename AttendToMemory>
at::Tensor decode(DecoderLayerImpl& layer, const at::Tensor& target,
                  const AttendToSelf& attend_to_self, const AttendToMemory& attend_to_memory) {
  const auto transform = [&](const at::Tensor& x) { return feed_forward(layer, x); };
  at::Tensor x = residual(target, attend_to_self, layer.norm1, layer.options, layer.is_training());
  x = residual(x, attend_to_memory, layer.norm2, layer.options, layer.is_training());
  return residual(x, transform, layer.norm3, layer.options, layer.is_training());
}

}  // namespace attnops::nn::detail

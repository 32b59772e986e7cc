#include "attnops/nn/decoder_layer.h"

#include "nn/checks.h"
#include "nn/layer_blocks.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kDecoderLayerChecks("DecoderLayer");

}  // namespace

DecoderLayerImpl::DecoderLayerImpl(const LayerOptions& module_options) : options(module_options) {
  DecoderLayerImpl::reset();
}

void DecoderLayerImpl::reset() {
  kDecoderLayerChecks.layer_options(options);

  const int64_t width = options.embed_dim();
  self_attn_ = register_module("self_attn", detail::make_attention(options));
  multihead_attn_ = register_module("multihead_attn", detail::make_attention(options));
  linear1_ = register_module("linear1", torch::nn::Linear(width, options.dim_feedforward()));
  linear2_ = register_module("linear2", torch::nn::Linear(options.dim_feedforward(), width));
  norm1_ = register_module("norm1", detail::make_norm(options));
  norm2_ = register_module("norm2", detail::make_norm(options));
  norm3_ = register_module("norm3", detail::make_norm(options));
}

void DecoderLayerImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::DecoderLayer(";
  detail::print_options(stream, options);
  stream << ")";
}

at::Tensor DecoderLayerImpl::forward(const at::Tensor& target, const at::Tensor& memory,
                                     const SequenceMasks& masks) {
  const at::Tensor& lengths = masks.target_lengths();
  const at::Tensor& memory_lengths = masks.source_lengths();
  kDecoderLayerChecks.features({"target", target}, linear1_->weight);
  kDecoderLayerChecks.features({"memory", memory}, linear1_->weight);
  kDecoderLayerChecks.same_batch_size({"target", target}, {"memory", memory});
  kDecoderLayerChecks.lengths({"target_lengths", lengths}, {"target", target});
  kDecoderLayerChecks.lengths({"source_lengths", memory_lengths}, {"memory", memory});

  const auto attend_to_self = [&](const at::Tensor& x) {
    return self_attn_(x, x, x,
                      AttentionMasks().query_lengths(lengths).key_lengths(lengths).is_causal(true));
  };
  const auto attend_to_memory = [&](const at::Tensor& x) {
    return multihead_attn_(x, memory, memory,
                           AttentionMasks().query_lengths(lengths).key_lengths(memory_lengths));
  };
  const auto feed_forward = [&](const at::Tensor& x) {
    return detail::feed_forward(x, linear1_, linear2_, options, is_training());
  };
  at::Tensor x = detail::residual(target, attend_to_self, norm1_, options, is_training());
  x = detail::residual(x, attend_to_memory, norm2_, options, is_training());
  return detail::residual(x, feed_forward, norm3_, options, is_training());
}

}  // namespace attnops::nn

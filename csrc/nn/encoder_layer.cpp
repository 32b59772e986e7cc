#include "attnops/nn/encoder_layer.h"

#include "nn/checks.h"
#include "nn/layer_blocks.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kEncoderLayerChecks("EncoderLayer");

}  // namespace

EncoderLayerImpl::EncoderLayerImpl(const LayerOptions& module_options) : options(module_options) {
  EncoderLayerImpl::reset();
}

void EncoderLayerImpl::reset() {
  kEncoderLayerChecks.layer_options(options);

  const int64_t width = options.embed_dim();
  self_attn_ = register_module("self_attn", detail::make_attention(options));
  linear1_ = register_module("linear1", torch::nn::Linear(width, options.dim_feedforward()));
  linear2_ = register_module("linear2", torch::nn::Linear(options.dim_feedforward(), width));
  norm1_ = register_module("norm1", detail::make_norm(options));
  norm2_ = register_module("norm2", detail::make_norm(options));
}

void EncoderLayerImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::EncoderLayer(";
  detail::print_options(stream, options);
  stream << ")";
}

at::Tensor EncoderLayerImpl::forward(const at::Tensor& source, const SequenceMasks& masks) {
  const at::Tensor& lengths = masks.source_lengths();
  kEncoderLayerChecks.features({"source", source}, linear1_->weight);
  kEncoderLayerChecks.lengths({"source_lengths", lengths}, {"source", source});

  const auto attend_to_self = [&](const at::Tensor& x) {
    return self_attn_(x, x, x, AttentionMasks().query_lengths(lengths).key_lengths(lengths));
  };
  const auto feed_forward = [&](const at::Tensor& x) {
    return detail::feed_forward(x, linear1_, linear2_, options, is_training());
  };
  const at::Tensor x = detail::residual(source, attend_to_self, norm1_, options, is_training());
  return detail::residual(x, feed_forward, norm2_, options, is_training());
}

}  // namespace attnops::nn

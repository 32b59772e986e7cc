#include "attnops/nn/encoder_layer.h"

#include <utility>

#include "nn/assembly.h"
#include "nn/checks.h"
#include "nn/layers/layer_blocks.h"
#include "nn/printing.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kEncoderLayerChecks("EncoderLayer");

}  // namespace

EncoderLayerImpl::EncoderLayerImpl(LayerOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  EncoderLayerImpl::reset();
}

void EncoderLayerImpl::reset() {
  packed_weights.reset();
  kEncoderLayerChecks.layer_options(options);

  self_attn =
      register_module("self_attn", MultiheadAttention(detail::self_attention_options(options)));
  linear1 = register_module("linear1", detail::make_linear1(options));
  linear2 = register_module("linear2", detail::make_linear2(options));
  norm1 = register_module("norm1", Norm(options));
  norm2 = register_module("norm2", Norm(options));
}

void EncoderLayerImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::EncoderLayer(";
  detail::print_options(stream, options);
  stream << ")";
}

at::Tensor EncoderLayerImpl::forward(const at::Tensor& source, const SequenceMasks& masks) {
  detail::check_source(*this, source, masks);
  return detail::encode(
      *this, source, [&](const at::Tensor& x) { return detail::attend_within(*this, x, masks); });
}

void detail::check_source(const EncoderLayerImpl& layer, const at::Tensor& source,
                          const SequenceMasks& masks) {
  Assembly::check(layer);
  kEncoderLayerChecks.features({"source", source}, layer.linear1->weight);
  kEncoderLayerChecks.padding(source_padding(masks), {"source", source});
}

at::Tensor detail::attend_within(EncoderLayerImpl& layer, const at::Tensor& x,
                                 const SequenceMasks& masks) {
  const at::Tensor& lengths = masks.source_lengths();
  return layer.self_attn(x, x, x,
                         AttentionMasks()
                             .query_lengths(lengths)
                             .key_lengths(lengths)
                             .key_mask(masks.source_mask())
                             .attn_mask(masks.source_attn_mask())
                             .is_causal(masks.source_is_causal()));
}

}  // namespace attnops::nn

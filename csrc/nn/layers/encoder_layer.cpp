#include "attnops/nn/encoder_layer.h"

#include <utility>

#include "nn/checks.h"
#include "nn/layers/adapters.h"
#include "nn/layers/cached_attention.h"
#include "nn/layers/layer_blocks.h"
#include "nn/layers/layer_steps.h"
#include "nn/layers/options.h"
#include "nn/parts.h"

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
  detail::check_options(kEncoderLayerChecks, options);

  self_attn =
      register_module("self_attn", MultiheadAttention(detail::self_attention_options(options)));
  linear1 = register_module("linear1", detail::make_linear1(options));
  linear2 = register_module("linear2", detail::make_linear2(options));
  norm1 = register_module("norm1", Norm(options));
  norm2 = register_module("norm2", Norm(options));
  detail::register_anew(*this, lora);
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

at::Tensor EncoderLayerImpl::step(const at::Tensor& source, RaggedCache& cache,
                                  const at::Tensor& lengths) {
  detail::check_source(*this, source, {});
  const auto run = [&](detail::RaggedStep& pass, const at::Tensor& x) {
    pass.expect_layers(1, /*memories=*/0);
    return Attended{detail::step_through(*this, pass, 0, x), {}};
  };
  return detail::step_on_features(kEncoderLayerChecks, {"source", source}, cache, lengths, run)
      .output;
}

at::Tensor detail::step_through(EncoderLayerImpl& layer, RaggedStep& step, size_t index,
                                const at::Tensor& x) {
  check(layer);
  return encode(layer, x, [&](const at::Tensor& input) {
    return CachedAttention::to_past(*layer.self_attn, step, index, input);
  });
}

void detail::check_source(const EncoderLayerImpl& layer, const at::Tensor& source,
                          const SequenceMasks& masks) {
  check(layer);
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

void EncoderLayerImpl::check_parts() const {
  detail::check_members(kEncoderLayerChecks, *this,
                        {{"self_attn", self_attn},
                         {"linear1", linear1},
                         {"linear2", linear2},
                         {"norm1", norm1},
                         {"norm2", norm2}});
  if (options == built_with_) {
    return;
  }
  for (const Norm& norm : {norm1, norm2}) {
    detail::check_shaping(kEncoderLayerChecks, options, built_with_,
                          detail::options_in_parts(options, self_attn->options, self_attn->options,
                                                   *norm, linear1, linear2));
  }
}

std::vector<detail::Matrix> EncoderLayerImpl::matrices() const {
  return {{linear1->weight, options.gated()}, {linear2->weight}};
}

}  // namespace attnops::nn

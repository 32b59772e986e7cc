#include "attnops/nn/decoder_layer.h"

#include <utility>

#include "nn/assembly.h"
#include "nn/checks.h"
#include "nn/layers/layer_blocks.h"
#include "nn/printing.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kDecoderLayerChecks("DecoderLayer");

}  // namespace

DecoderLayerImpl::DecoderLayerImpl(LayerOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  DecoderLayerImpl::reset();
}

void DecoderLayerImpl::reset() {
  packed_weights.reset();
  kDecoderLayerChecks.layer_options(options);

  MultiheadAttentionOptions causal = detail::self_attention_options(options);
  causal.positions().bidirectional(false);
  self_attn = register_module("self_attn", MultiheadAttention(causal));
  multihead_attn = register_module("multihead_attn",
                                   MultiheadAttention(detail::cross_attention_options(options)));
  linear1 = register_module("linear1", detail::make_linear1(options));
  linear2 = register_module("linear2", detail::make_linear2(options));
  norm1 = register_module("norm1", Norm(options));
  norm2 = register_module("norm2", Norm(options));
  norm3 = register_module("norm3", Norm(options));
}

void DecoderLayerImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::DecoderLayer(";
  detail::print_options(stream, options);
  stream << ")";
}

at::Tensor DecoderLayerImpl::forward(const at::Tensor& target, const at::Tensor& memory,
                                     const SequenceMasks& masks) {
  detail::Assembly::check(*this);
  kDecoderLayerChecks.features({"target", target}, linear1->weight);
  kDecoderLayerChecks.features({"memory", memory}, linear1->weight);
  kDecoderLayerChecks.same_batch_size({"target", target}, {"memory", memory});
  kDecoderLayerChecks.padding(detail::target_padding(masks), {"target", target});
  kDecoderLayerChecks.padding(detail::source_padding(masks), {"memory", memory});

  const auto seeing = [&](const at::Tensor& lengths, const at::Tensor& mask) {
    return AttentionMasks()
        .query_lengths(masks.target_lengths())
        .key_lengths(lengths)
        .key_mask(mask);
  };
  const AttentionMasks own = seeing(masks.target_lengths(), masks.target_mask()).is_causal(true);
  const AttentionMasks cross = seeing(masks.source_lengths(), masks.source_mask());
  return detail::decode(
      *this, target, [&](const at::Tensor& x) { return self_attn(x, x, x, own); },
      [&](const at::Tensor& x) { return multihead_attn(x, memory, memory, cross); });
}

DecoderLayerCache DecoderLayerImpl::make_cache(const at::Tensor& memory, int64_t capacity,
                                               const SequenceMasks& masks, int64_t beams) {
  detail::Assembly::check(*this);
  const at::NoGradGuard no_grad;
  kDecoderLayerChecks.features({"memory", memory}, linear1->weight);
  kDecoderLayerChecks.padding(detail::source_padding(masks), {"memory", memory});
  kDecoderLayerChecks.cache_size(beams, capacity);
  return {
      self_attn->make_cache(memory.size(0) * beams, capacity),
      multihead_attn->project_memory(memory, memory, masks.source_lengths(), masks.source_mask())};
}

Attended DecoderLayerImpl::step(const at::Tensor& target, DecoderLayerCache& cache,
                                bool with_weights) {
  detail::Assembly::check(*this);
  const at::NoGradGuard no_grad;
  kDecoderLayerChecks.features({"target", target}, linear1->weight);
  Attended result;
  const auto attend_to_memory = [&](const at::Tensor& x) {
    const Attended attended = multihead_attn->attend(x, cache.memory, with_weights);
    result.weights = attended.weights;
    return attended.output;
  };
  result.output = detail::decode(
      *this, target, [&](const at::Tensor& x) { return self_attn->extend(x, cache.past); },
      attend_to_memory);
  return result;
}

}  // namespace attnops::nn

#include "attnops/nn/decoder_layer.h"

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

constexpr detail::Checks kDecoderLayerChecks("DecoderLayer");

}  // namespace

DecoderLayerImpl::DecoderLayerImpl(LayerOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  DecoderLayerImpl::reset();
}

void DecoderLayerImpl::reset() {
  packed_weights.reset();
  detail::check_options(kDecoderLayerChecks, options);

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
  detail::register_anew(*this, lora);
}

void DecoderLayerImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::DecoderLayer(";
  detail::print_options(stream, options);
  stream << ")";
}

at::Tensor DecoderLayerImpl::forward(const at::Tensor& target, const at::Tensor& memory,
                                     const SequenceMasks& masks) {
  detail::check_target(*this, target, memory, masks);
  return detail::decode(
      *this, target, [&](const at::Tensor& x) { return detail::attend_within(*this, x, masks); },
      [&](const at::Tensor& x) { return detail::attend_across(*this, x, memory, masks); });
}

void detail::check_target(const DecoderLayerImpl& layer, const at::Tensor& target,
                          const at::Tensor& memory, const SequenceMasks& masks) {
  check(layer);
  kDecoderLayerChecks.features({"target", target}, layer.linear1->weight);
  kDecoderLayerChecks.features({"memory", memory}, layer.linear1->weight);
  kDecoderLayerChecks.same_batch_size({"target", target}, {"memory", memory});
  kDecoderLayerChecks.padding(target_padding(masks), {"target", target});
  kDecoderLayerChecks.padding(source_padding(masks), {"memory", memory});
}

at::Tensor detail::attend_within(DecoderLayerImpl& layer, const at::Tensor& x,
                                 const SequenceMasks& masks) {
  return layer.self_attn(x, x, x,
                         AttentionMasks()
                             .query_lengths(masks.target_lengths())
                             .key_lengths(masks.target_lengths())
                             .key_mask(masks.target_mask())
                             .is_causal(true));
}

at::Tensor detail::attend_across(DecoderLayerImpl& layer, const at::Tensor& x,
                                 const at::Tensor& memory, const SequenceMasks& masks) {
  return layer.multihead_attn(x, memory, memory,
                              AttentionMasks()
                                  .query_lengths(masks.target_lengths())
                                  .key_lengths(masks.source_lengths())
                                  .key_mask(masks.source_mask()));
}

DecoderCache DecoderLayerImpl::make_cache(const at::Tensor& memory, int64_t capacity,
                                          const SequenceMasks& masks, int64_t beams) {
  return detail::make_decoder_cache(kDecoderLayerChecks, {this}, memory, capacity, masks, beams);
}

DecoderCache detail::make_decoder_cache(const Checks& checks,
                                        const std::vector<DecoderLayerImpl*>& layers,
                                        const at::Tensor& memory, int64_t capacity,
                                        const SequenceMasks& masks, int64_t beams) {
  checks.untraced("make_cache");
  const at::NoGradGuard no_grad;
  Sources sources;
  for (DecoderLayerImpl* layer : layers) {
    check(*layer);
    checks.features({"memory", memory}, layer->linear1->weight);
    checks.padding(source_padding(masks), {"memory", memory});
    sources.memories.push_back(layer->multihead_attn->project_memory(
        memory, memory, masks.source_lengths(), masks.source_mask()));
  }
  sources.count = memory.size(0);
  DecoderCache cache;
  RaggedRows::of(cache).start(checks, std::move(sources), beams, capacity);
  return cache;
}

Attended DecoderLayerImpl::step(const at::Tensor& target, DecoderCache& cache, bool with_weights,
                                const at::Tensor& lengths) {
  check_parts();
  kDecoderLayerChecks.features({"target", target}, linear1->weight);
  const auto run = [&](detail::RaggedStep& pass, const at::Tensor& x) {
    pass.expect_layers(1, /*memories=*/1);
    return detail::step_through(*this, pass, 0, x, with_weights);
  };
  return detail::step_on_features(kDecoderLayerChecks, {"target", target}, cache, lengths, run);
}

Attended detail::step_through(DecoderLayerImpl& layer, RaggedStep& step, size_t index,
                              const at::Tensor& x, bool with_weights) {
  check(layer);
  Attended result;
  const auto to_past = [&](const at::Tensor& input) {
    return CachedAttention::to_past(*layer.self_attn, step, index, input);
  };
  const auto to_memory = [&](const at::Tensor& input) {
    const Attended attended =
        CachedAttention::to_memory(*layer.multihead_attn, step.cache().sources.memories[index],
                                   step.by_source(), input, with_weights);
    result.weights = attended.weights;
    return attended.output;
  };
  result.output = decode(layer, x, to_past, to_memory);
  return result;
}

void DecoderLayerImpl::check_parts() const {
  detail::check_members(kDecoderLayerChecks, *this,
                        {{"self_attn", self_attn},
                         {"multihead_attn", multihead_attn},
                         {"linear1", linear1},
                         {"linear2", linear2},
                         {"norm1", norm1},
                         {"norm2", norm2},
                         {"norm3", norm3}});
  if (options == built_with_) {
    return;
  }
  for (const auto& [attention, norm] :
       {std::pair(self_attn, norm1), std::pair(multihead_attn, norm2),
        std::pair(self_attn, norm3)}) {
    detail::check_shaping(kDecoderLayerChecks, options, built_with_,
                          detail::options_in_parts(options, attention->options, self_attn->options,
                                                   *norm, linear1, linear2));
  }
}

std::vector<detail::Matrix> DecoderLayerImpl::matrices() const {
  return {{linear1->weight, options.gated()}, {linear2->weight}};
}

}  // namespace attnops::nn

#include "attnops/nn/decoder.h"

#include <optional>
#include <utility>

#include "attnops/nn/decoder_layer.h"
#include "nn/checks.h"
#include "nn/layers/layer_blocks.h"
#include "nn/layers/layer_steps.h"
#include "nn/networks/real_tokens.h"
#include "nn/networks/shared_table.h"
#include "nn/networks/stack.h"
#include "nn/parts.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kDecoderChecks("Decoder");

at::Tensor decode_padded(DecoderLayerImpl& layer, const detail::LayerInputs& inputs) {
  return layer.forward(inputs.x, inputs.memory, inputs.masks);
}

/// A decoder layer on a target and a memory from which trailing padding has been dropped. The
/// packed operator takes no mask, so an attention with gaps in its keys pads its queries again.
struct PackedDecoding {
  /// None if there is no such padding, or if RealTokens cannot find it.
  static std::optional<PackedDecoding> find(const at::Tensor& target, const at::Tensor& memory,
                                            const SequenceMasks& masks) {
    const auto targets = detail::RealTokens::find(target, detail::target_padding(masks));
    const auto sources = detail::RealTokens::find(memory, detail::source_padding(masks));
    if (!targets || !sources || (targets->dropped_share() == 0 && sources->dropped_share() == 0)) {
      return std::nullopt;
    }
    return PackedDecoding{*targets, *sources};
  }

  detail::LayerInputs pack(const detail::LayerInputs& padded) const {
    return {targets.pack(padded.x), sources.has_gaps ? padded.memory : sources.pack(padded.memory),
            padded.masks};
  }

  /// On what `pack` gives.
  at::Tensor operator()(DecoderLayerImpl& layer, const detail::LayerInputs& inputs) const {
    const at::Tensor& memory = inputs.memory;
    const SequenceMasks& masks = inputs.masks;
    const Packing& queries = targets.packing;
    const auto to_self = [&](const at::Tensor& x) {
      return targets.has_gaps
                 ? targets.pack(detail::attend_within(layer, targets.unpack(x), masks))
                 : layer.self_attn->forward_packed(x, x, x, queries, queries, /*is_causal=*/true);
    };
    const auto to_memory = [&](const at::Tensor& x) {
      return sources.has_gaps
                 ? targets.pack(detail::attend_across(layer, targets.unpack(x), memory, masks))
                 : layer.multihead_attn->forward_packed(x, memory, memory, queries,
                                                        sources.packing);
    };
    return detail::decode(layer, inputs.x, to_self, to_memory);
  }

  detail::RealTokens targets, sources;
};

}  // namespace

DecoderImpl::DecoderImpl(StackOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  DecoderImpl::reset();
}

void DecoderImpl::reset() {
  kDecoderChecks.positive("num_layers", options.num_layers());

  layers = register_module("layers", torch::nn::ModuleList());
  for (int64_t index = 0; index < options.num_layers(); ++index) {
    layers->push_back(DecoderLayer(options.layer()));
  }
  if (options.final_norm()) {
    norm = register_module("norm", Norm(options.layer()));
  }
  DecoderImpl::join_shared();
}

void DecoderImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::Decoder(num_layers=" << options.num_layers() << ")";
}

at::Tensor DecoderImpl::forward(const at::Tensor& target, const at::Tensor& memory,
                                const SequenceMasks& masks) {
  check_parts();
  std::optional<PackedDecoding> packed;
  if (!layers->is_empty()) {
    detail::check_target(*layers[0]->as<DecoderLayer>(), target, memory, masks);
    packed = PackedDecoding::find(target, memory, masks);
  }
  using Pass = detail::LayerPass<DecoderLayerImpl>;
  const Pass pass = packed ? Pass(*packed) : Pass(decode_padded);
  const detail::LayerInputs padded{target, memory, masks};
  detail::LayerInputs inputs = packed ? packed->pack(padded) : padded;
  for (const auto& module : *layers) {
    DecoderLayerImpl& layer = *module->as<DecoderLayer>();
    if (packed) {
      detail::check_target(layer, target, memory, masks);
    }
    inputs.x = detail::run_layer(options, layer, inputs, pass);
  }
  const at::Tensor output = norm ? norm->forward(inputs.x) : inputs.x;
  return packed ? packed->targets.unpack(output) : output;
}

DecoderCache DecoderImpl::make_cache(const at::Tensor& memory, int64_t capacity,
                                     const SequenceMasks& masks, int64_t beams) {
  detail::check_stack_input<DecoderLayerImpl>(kDecoderChecks, *this, {"memory", memory});
  std::vector<DecoderLayerImpl*> each;
  for (const auto& layer : *layers) {
    each.push_back(layer->as<DecoderLayer>());
  }
  return detail::make_decoder_cache(kDecoderChecks, each, memory, capacity, masks, beams);
}

Attended DecoderImpl::step(const at::Tensor& target, DecoderCache& cache, bool with_weights,
                           const at::Tensor& lengths) {
  detail::check_stack_input<DecoderLayerImpl>(kDecoderChecks, *this, {"target", target});
  const auto run = [&](detail::RaggedStep& pass, const at::Tensor& x) {
    return detail::step_through(*this, pass, x, with_weights);
  };
  return detail::step_on_features(kDecoderChecks, {"target", target}, cache, lengths, run);
}

Attended detail::step_through(DecoderImpl& stack, RaggedStep& step, at::Tensor x,
                              bool with_weights) {
  check(stack);
  const size_t count = stack.layers->size();
  step.expect_layers(count, /*memories=*/count);
  Attended result{std::move(x), {}};
  for (size_t index = 0; index < count; ++index) {
    result = step_through(stack.layers->at<DecoderLayerImpl>(index), step, index, result.output,
                          with_weights && index + 1 == count);
  }
  if (stack.norm) {
    result.output = stack.norm(result.output);
  }
  return result;
}

void DecoderImpl::separate_shared() {
  detail::separate_tables(detail::sharing_attention<DecoderLayerImpl>(*this));
}

void DecoderImpl::join_shared() {
  detail::join_tables(detail::sharing_attention<DecoderLayerImpl>(*this));
}

void DecoderImpl::check_parts() const {
  detail::check_stack<DecoderLayerImpl>(kDecoderChecks, *this, built_with_,
                                        "attnops::nn::DecoderLayer");
}

}  // namespace attnops::nn

#include "attnops/nn/encoder.h"

#include <optional>
#include <utility>

#include "attnops/nn/encoder_layer.h"
#include "nn/checks.h"
#include "nn/layers/layer_blocks.h"
#include "nn/layers/layer_steps.h"
#include "nn/networks/real_tokens.h"
#include "nn/networks/shared_table.h"
#include "nn/networks/stack.h"
#include "nn/parts.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kEncoderChecks("Encoder");

at::Tensor encode_padded(EncoderLayerImpl& layer, const detail::LayerInputs& inputs) {
  return layer.forward(inputs.x, inputs.masks);
}

/// An encoder layer on a source from which trailing padding has been dropped. The packed operator
/// takes no mask, so an attention that has one pads its input again.
struct PackedEncoding {
  /// None if there is no such padding, or if RealTokens cannot find it.
  static std::optional<PackedEncoding> find(const at::Tensor& source, const SequenceMasks& masks) {
    const auto sources = detail::RealTokens::find(source, detail::source_padding(masks));
    if (!sources || sources->dropped_share() == 0) {
      return std::nullopt;
    }
    return PackedEncoding{*sources};
  }

  /// `inputs.x` is packed.
  at::Tensor operator()(EncoderLayerImpl& layer, const detail::LayerInputs& inputs) const {
    const SequenceMasks& masks = inputs.masks;
    return detail::encode(layer, inputs.x, [&](const at::Tensor& x) {
      return sources.has_gaps || masks.source_attn_mask().defined()
                 ? sources.pack(detail::attend_within(layer, sources.unpack(x), masks))
                 : layer.self_attn->forward_packed(x, x, x, sources.packing, sources.packing,
                                                   masks.source_is_causal());
    });
  }

  detail::RealTokens sources;
};

}  // namespace

EncoderImpl::EncoderImpl(StackOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  EncoderImpl::reset();
}

void EncoderImpl::reset() {
  kEncoderChecks.positive("num_layers", options.num_layers());

  layers = register_module("layers", torch::nn::ModuleList());
  for (int64_t index = 0; index < options.num_layers(); ++index) {
    layers->push_back(EncoderLayer(options.layer()));
  }
  if (options.final_norm()) {
    norm = register_module("norm", Norm(options.layer()));
  }
  EncoderImpl::join_shared();
}

void EncoderImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::Encoder(num_layers=" << options.num_layers() << ")";
}

at::Tensor EncoderImpl::forward(const at::Tensor& source, const SequenceMasks& masks) {
  check_parts();
  std::optional<PackedEncoding> packed;
  if (!layers->is_empty()) {
    detail::check_source(*layers[0]->as<EncoderLayer>(), source, masks);
    packed = PackedEncoding::find(source, masks);
  }
  using Pass = detail::LayerPass<EncoderLayerImpl>;
  const Pass pass = packed ? Pass(*packed) : Pass(encode_padded);
  detail::LayerInputs inputs{packed ? packed->sources.pack(source) : source, {}, masks};
  for (const auto& module : *layers) {
    EncoderLayerImpl& layer = *module->as<EncoderLayer>();
    if (packed) {
      detail::check_source(layer, source, masks);
    }
    inputs.x = detail::run_layer(options, layer, inputs, pass);
  }
  const at::Tensor output = norm ? norm->forward(inputs.x) : inputs.x;
  return packed ? packed->sources.unpack(output) : output;
}

at::Tensor EncoderImpl::step(const at::Tensor& source, RaggedCache& cache,
                             const at::Tensor& lengths) {
  detail::check_stack_input<EncoderLayerImpl>(kEncoderChecks, *this, {"source", source});
  const auto run = [&](detail::RaggedStep& pass, const at::Tensor& x) {
    return Attended{detail::step_through(*this, pass, x), {}};
  };
  return detail::step_on_features(kEncoderChecks, {"source", source}, cache, lengths, run).output;
}

at::Tensor detail::step_through(EncoderImpl& stack, RaggedStep& step, at::Tensor x) {
  check(stack);
  step.expect_layers(stack.layers->size(), /*memories=*/0);
  for (size_t index = 0; index < stack.layers->size(); ++index) {
    x = step_through(stack.layers->at<EncoderLayerImpl>(index), step, index, x);
  }
  return stack.norm ? stack.norm(x) : x;
}

void EncoderImpl::separate_shared() {
  detail::separate_tables(detail::sharing_attention<EncoderLayerImpl>(*this));
}

void EncoderImpl::join_shared() {
  detail::join_tables(detail::sharing_attention<EncoderLayerImpl>(*this));
}

void EncoderImpl::check_parts() const {
  detail::check_stack<EncoderLayerImpl>(kEncoderChecks, *this, built_with_,
                                        "attnops::nn::EncoderLayer");
}

}  // namespace attnops::nn

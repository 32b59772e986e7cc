#include "attnops/nn/encoder.h"

#include <utility>

#include "attnops/nn/encoder_layer.h"
#include "nn/checks.h"
#include "nn/layers/layer_blocks.h"
#include "nn/layers/layer_steps.h"
#include "nn/networks/real_tokens.h"
#include "nn/networks/stack.h"
#include "nn/parts.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kEncoderChecks("Encoder");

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
}

void EncoderImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::Encoder(num_layers=" << options.num_layers() << ")";
}

at::Tensor EncoderImpl::forward(const at::Tensor& source, const SequenceMasks& masks) {
  check_parts();
  std::optional<detail::RealTokens> real;
  if (!layers->is_empty()) {
    detail::check_source(*layers[0]->as<EncoderLayer>(), source, masks);
    real = detail::RealTokens::find(source, masks);
  }
  if (!real) {
    at::Tensor x = source;
    for (const auto& layer : *layers) {
      x = layer->as<EncoderLayer>()->forward(x, masks);
    }
    return norm ? norm->forward(x) : x;
  }

  at::Tensor tokens = real->pack(source);
  for (const auto& module : *layers) {
    EncoderLayerImpl& layer = *module->as<EncoderLayer>();
    detail::check_source(layer, source, masks);
    tokens = detail::encode(layer, tokens, [&](const at::Tensor& x) {
      // The packed operator takes no mask.
      return real->has_gaps || masks.source_attn_mask().defined()
                 ? real->pack(detail::attend_within(layer, real->unpack(x), masks))
                 : layer.self_attn->forward_packed(x, x, x, real->packing, real->packing,
                                                   masks.source_is_causal());
    });
  }
  return real->unpack(norm ? norm->forward(tokens) : tokens);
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

void EncoderImpl::check_parts() const {
  detail::check_stack<EncoderLayerImpl>(kEncoderChecks, *this, built_with_,
                                        "attnops::nn::EncoderLayer");
}

}  // namespace attnops::nn

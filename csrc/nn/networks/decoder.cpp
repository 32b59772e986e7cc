#include "attnops/nn/decoder.h"

#include <utility>

#include "attnops/nn/decoder_layer.h"
#include "nn/checks.h"
#include "nn/layers/layer_steps.h"
#include "nn/networks/stack.h"
#include "nn/parts.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kDecoderChecks("Decoder");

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
}

void DecoderImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::Decoder(num_layers=" << options.num_layers() << ")";
}

at::Tensor DecoderImpl::forward(const at::Tensor& target, const at::Tensor& memory,
                                const SequenceMasks& masks) {
  check_parts();
  at::Tensor x = target;
  for (const auto& layer : *layers) {
    x = layer->as<DecoderLayer>()->forward(x, memory, masks);
  }
  return norm ? norm->forward(x) : x;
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

void DecoderImpl::check_parts() const {
  detail::check_stack<DecoderLayerImpl>(kDecoderChecks, *this, built_with_,
                                        "attnops::nn::DecoderLayer");
}

}  // namespace attnops::nn

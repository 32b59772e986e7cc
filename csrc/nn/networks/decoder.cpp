#include "attnops/nn/decoder.h"

#include <utility>

#include "attnops/nn/decoder_layer.h"
#include "nn/assembly.h"
#include "nn/checks.h"

namespace attnops::nn {

DecoderImpl::DecoderImpl(StackOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  DecoderImpl::reset();
}

void DecoderImpl::reset() {
  detail::Checks("Decoder").positive("num_layers", options.num_layers());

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
  detail::Assembly::check(*this);
  at::Tensor x = target;
  for (const auto& layer : *layers) {
    x = layer->as<DecoderLayer>()->forward(x, memory, masks);
  }
  return norm ? norm->forward(x) : x;
}

DecoderCache DecoderImpl::make_cache(const at::Tensor& memory, int64_t capacity,
                                     const SequenceMasks& masks, int64_t beams) {
  detail::Assembly::check(*this);
  DecoderCache cache;
  for (const auto& layer : *layers) {
    cache.layers.push_back(layer->as<DecoderLayer>()->make_cache(memory, capacity, masks, beams));
  }
  return cache;
}

Attended DecoderImpl::step(const at::Tensor& target, DecoderCache& cache, bool with_weights) {
  detail::Assembly::check(*this);
  const at::NoGradGuard no_grad;
  const size_t count = layers->size();
  detail::Checks("Decoder").require(cache.layers.size() == count, "cache must have ", count,
                                    " layers, got ", cache.layers.size());
  for (const DecoderLayerCache& layer : cache.layers) {
    detail::Checks("Decoder").require(layer.past.length == cache.layers[0].past.length,
                                      "cache's layers must all have the first one's length (",
                                      cache.layers[0].past.length, "), got ", layer.past.length);
  }
  Attended result{target, {}};
  for (size_t index = 0; index < count; ++index) {
    result = layers->at<DecoderLayerImpl>(index).step(result.output, cache.layers[index],
                                                      with_weights && index + 1 == count);
  }
  if (norm) {
    result.output = norm->forward(result.output);
  }
  return result;
}

}  // namespace attnops::nn

#include "attnops/nn/decoder.h"

#include "attnops/nn/decoder_layer.h"
#include "nn/checks.h"
#include "nn/layer_blocks.h"

namespace attnops::nn {

DecoderImpl::DecoderImpl(const StackOptions& module_options) : options(module_options) {
  DecoderImpl::reset();
}

void DecoderImpl::reset() {
  detail::Checks("Decoder").positive("num_layers", options.num_layers());

  layers_ = register_module("layers", torch::nn::ModuleList());
  for (int64_t index = 0; index < options.num_layers(); ++index) {
    layers_->push_back(DecoderLayer(options.layer()));
  }
  norm_ = register_module("norm", detail::make_norm(options.layer()));
}

void DecoderImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::Decoder(num_layers=" << options.num_layers() << ")";
}

at::Tensor DecoderImpl::forward(const at::Tensor& target, const at::Tensor& memory,
                                const SequenceMasks& masks) {
  at::Tensor x = target;
  for (const auto& layer : *layers_) {
    x = layer->as<DecoderLayer>()->forward(x, memory, masks);
  }
  return norm_(x);
}

}  // namespace attnops::nn

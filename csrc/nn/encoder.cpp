#include "attnops/nn/encoder.h"

#include <utility>

#include "attnops/nn/encoder_layer.h"
#include "nn/assembly.h"
#include "nn/checks.h"

namespace attnops::nn {

EncoderImpl::EncoderImpl(StackOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  EncoderImpl::reset();
}

void EncoderImpl::reset() {
  detail::Checks("Encoder").positive("num_layers", options.num_layers());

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
  detail::Assembly::check(*this);
  at::Tensor x = source;
  for (const auto& layer : *layers) {
    x = layer->as<EncoderLayer>()->forward(x, masks);
  }
  return norm ? norm->forward(x) : x;
}

}  // namespace attnops::nn

#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <string>

#include "attnops/nn/encoder_decoder.h"

// The modules' formulas in plain ATen operators, for one sample with no padding: features are
// (length, E) and tokens are (length). They share no code with the library.
namespace attnops::nn::reference {

/// A module's parameters by name. Gradients flow to the module.
class Weights {
 public:
  explicit Weights(const torch::nn::Module& module) : parameters_(module.named_parameters()) {}

  at::Tensor operator[](const std::string& name) const { return parameters_[prefix_ + name]; }
  Weights child(const std::string& name) const;

 private:
  torch::OrderedDict<std::string, at::Tensor> parameters_;
  std::string prefix_;
};

at::Tensor multihead_attention(const Weights& weights, int64_t num_heads, const at::Tensor& query,
                               const at::Tensor& key, const at::Tensor& value, bool is_causal);
at::Tensor encoder_layer(const Weights& weights, const LayerOptions& options,
                         const at::Tensor& source);
at::Tensor decoder_layer(const Weights& weights, const LayerOptions& options,
                         const at::Tensor& target, const at::Tensor& memory);
at::Tensor encoder_decoder(const Weights& weights, const EncoderDecoderOptions& options,
                           const at::Tensor& source, const at::Tensor& target);

}  // namespace attnops::nn::reference

#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <string>

#include "attnops/nn/encoder_decoder.h"
#include "attnops/nn/language_model.h"
#include "attnops/nn/recurrent_encoder_decoder.h"

// The modules' formulas in plain ATen operators, for one sample with no padding: features are
// (length, E) and tokens are (length). They share no code with the library.
namespace attnops::nn::reference {

/// A module's parameters by name. Gradients flow to the module.
class Weights {
 public:
  explicit Weights(const torch::nn::Module& module) : parameters_(module.named_parameters()) {}

  at::Tensor operator[](const std::string& name) const { return parameters_[prefix_ + name]; }
  bool has(const std::string& name) const { return parameters_.contains(prefix_ + name); }
  Weights child(const std::string& name) const;
  /// x (length, inputs) times `weight`, plus `bias` if there is one.
  at::Tensor affine(const at::Tensor& x) const;

 private:
  torch::OrderedDict<std::string, at::Tensor> parameters_;
  std::string prefix_;
};

/// T5's bucket for a key that lies `distance` after its query.
int64_t bucket(int64_t distance, const RelativePositionOptions& options);

/// The weights are (H, L, S). `added` broadcasts to that, and is added to the scores.
Attended multihead_attention(const Weights& weights, const MultiheadAttentionOptions& options,
                             const at::Tensor& query, const at::Tensor& key,
                             const at::Tensor& value, bool is_causal = false,
                             const at::Tensor& added = {});

at::Tensor encoder_layer(const Weights& weights, const LayerOptions& options,
                         const at::Tensor& source, bool is_causal = false,
                         const at::Tensor& added = {});
at::Tensor run(const LanguageModel& model, const at::Tensor& tokens);

/// These give the output, and the mean weights on the source, (T, S).
Attended decoder_layer(const Weights& weights, const LayerOptions& options,
                       const at::Tensor& target, const at::Tensor& memory);
Attended run(const EncoderDecoder& model, const at::Tensor& source, const at::Tensor& target);
Attended run(const RecurrentEncoderDecoder& model, const at::Tensor& source,
             const at::Tensor& target);

}  // namespace attnops::nn::reference

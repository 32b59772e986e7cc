// Loads weights that Python saved into our modules, and writes the output and every gradient.
// test_weights.py builds the matching Python modules, and compares.
#include <torch/serialize.h>

#include <fstream>
#include <iostream>
#include <memory>
#include <string>

#include "attnops/nn/decoder.h"
#include "attnops/nn/encoder.h"
#include "attnops/nn/multihead_attention.h"
#include "attnops/nn/state_dict.h"

namespace {

namespace nn = attnops::nn;

constexpr int64_t kWidth = 12;
constexpr int64_t kHeads = 3;

at::Tensor run_attention(torch::nn::Module& owner, const nn::StateDict& weights,
                         const nn::StateDict& inputs) {
  const at::Tensor& key = inputs.at("key");
  const at::Tensor& value = inputs.at("value");
  nn::MultiheadAttention module(
      nn::MultiheadAttentionOptions(kWidth, kHeads).kdim(key.size(2)).vdim(value.size(2)));
  owner.register_module("attention", module);
  owner.to(at::kDouble);
  nn::load_state_dict(owner, weights);
  return module(inputs.at("query"), key, value,
                nn::AttentionMasks().key_mask(inputs.at("is_real")));
}

at::Tensor run_transformer(torch::nn::Module& owner, const nn::StateDict& weights,
                           const nn::StateDict& inputs, bool is_pre_norm) {
  auto layer = nn::LayerOptions(kWidth, kHeads).dim_feedforward(20).dropout(0.0);
  if (is_pre_norm) {
    layer.norm_first(true).activation(nn::Activation::kGelu).bias(false);
  }
  nn::Encoder encoder(nn::StackOptions(layer, 2));
  nn::Decoder decoder(nn::StackOptions(layer, 3));
  owner.register_module("encoder", encoder);
  owner.register_module("decoder", decoder);
  owner.to(at::kDouble);
  nn::load_state_dict(owner, weights);
  const auto masks = nn::SequenceMasks().source_mask(inputs.at("is_real"));
  return decoder(inputs.at("target"), encoder(inputs.at("source"), masks), masks);
}

void run(const std::string& kind, const std::string& folder) {
  const nn::StateDict weights = nn::read_state_dict(folder + "/weights.pt");
  const nn::StateDict inputs = nn::read_state_dict(folder + "/inputs.pt");
  for (const auto& [name, input] : inputs) {
    input.set_requires_grad(input.is_floating_point());
  }
  torch::nn::Module owner;
  const at::Tensor output = kind == "attention"
                                ? run_attention(owner, weights, inputs)
                                : run_transformer(owner, weights, inputs, kind == "pre_norm");
  output.sin().sum().backward();

  c10::Dict<std::string, at::Tensor> results;
  results.insert("output", output.detach());
  for (const auto& parameter : owner.named_parameters()) {
    results.insert(parameter.key(), parameter->grad());
  }
  for (const auto& [name, input] : inputs) {
    if (input.requires_grad()) {
      results.insert(name, input.grad());
    }
  }
  const std::vector<char> bytes = torch::pickle_save(results);
  std::ofstream(folder + "/results.pt", std::ios::binary).write(bytes.data(), std::ssize(bytes));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "Usage: " << argv[0] << " attention|post_norm|pre_norm FOLDER\n";
    return 2;
  }
  try {
    run(argv[1], argv[2]);
  } catch (const c10::Error& error) {
    std::cerr << error.msg() << '\n';
    return 1;
  }
  return 0;
}

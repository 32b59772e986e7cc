// `write FOLDER` stores the modules that release 0.2.0 added, with their outputs. `check FOLDER`
// opens them and compares.
#include <attnops/nn/graph_attention.h>
#include <attnops/nn/language_model.h>
#include <attnops/nn/neighborhood_attention.h>
#include <attnops/torchscript.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/serialize.h>

#include <iostream>
#include <string>

namespace {

namespace nn = attnops::nn;

void expect_stored(const at::Tensor& actual, const std::string& name) {
  at::Tensor expected;
  torch::load(expected, name + ".output.pt");
  TORCH_CHECK(actual.sizes() == expected.sizes() && actual.allclose(expected, 1e-4, 1e-5), name,
              " gives another output");
  std::cout << name << " gives the stored output\n";
}

/// The checkpoint NAME.pt, and module(inputs...) in NAME.output.pt.
template <class Holder, class... Inputs>
void visit(bool writes, const std::string& name, Holder module, const Inputs&... inputs) {
  module->eval();
  if (writes) {
    for (const at::Tensor& parameter : module->parameters()) {
      parameter.normal_(0, 0.4);
    }
    torch::save(module, name + ".pt");
    torch::save(module(inputs...), name + ".output.pt");
  }
  torch::load(module, name + ".pt");
  expect_stored(module(inputs...), name);
}

}  // namespace

int main(int argc, char** argv) {
  TORCH_CHECK(argc == 3, "Usage: ", argv[0], " write|check FOLDER");
  const bool writes = std::string(argv[1]) == "write";
  const std::string folder = std::string(argv[2]) + "/";
  const at::NoGradGuard no_grad;
  // So that checking starts from other weights than were stored.
  at::manual_seed(writes ? 0 : 1);
  const at::Tensor tokens = at::arange(12).mul(5).remainder(9).view({2, 6});
  const at::Tensor x = at::arange(72, at::kFloat).sin();
  const auto layer = nn::LayerOptions(8, 2).dim_feedforward(12);

  const nn::LanguageModel language(nn::LanguageModelOptions(9, layer).num_layers(1));
  const std::string name = folder + "language";
  visit(writes, name, language, tokens);
  if (writes) {
    attnops::to_torchscript(language).save(name + ".script.pt");
  }
  expect_stored(torch::jit::load(name + ".script.pt").forward({tokens}).toTensor(), name);

  visit(writes, folder + "speech",
        nn::EncoderDecoder(nn::EncoderDecoderOptions(0, 9, layer)
                               .source_dim(4)
                               .num_encoder_layers(1)
                               .num_decoder_layers(1)),
        x.view({2, 9, 4}), tokens);
  visit(
      writes, folder + "neighborhood",
      nn::NeighborhoodAttention(nn::NeighborhoodAttentionOptions(6, 2, {3, 2}).relative_bias(true)),
      x.view({1, 4, 3, 6}));
  for (const char* kind : {"gat", "gatv2", "transformer"}) {
    visit(writes, folder + "graph_" + kind,
          nn::GraphAttention(nn::GraphAttentionOptions(8, 3, 2).kind(kind).edge_dim(12)),
          x.view({9, 8}), tokens.remainder(4), x.view({6, 12}));
  }
}

// `write FOLDER` stores modules as a user of release 0.1.0 would: a checkpoint of each, and a
// TorchScript archive of each model, with their outputs. `check FOLDER` opens them and compares.
#include <attnops/torchscript.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/serialize.h>

#include <iostream>
#include <string>
#include <vector>

namespace {

namespace nn = attnops::nn;
using Tensors = std::vector<at::Tensor>;

struct Inputs {
  at::Tensor source = at::arange(12).mul(5).remainder(9).view({2, 6});
  at::Tensor target = at::arange(8).mul(7).remainder(9).view({2, 4});
  at::Tensor lengths = at::tensor({6, 3}, at::kLong);
};

void expect_same(const Tensors& actual, const std::string& outputs_path, const std::string& what) {
  Tensors expected;
  torch::load(expected, outputs_path);
  TORCH_CHECK(actual.size() == expected.size(), what);
  for (size_t n = 0; n < actual.size(); ++n) {
    TORCH_CHECK(
        actual[n].sizes() == expected[n].sizes() && actual[n].allclose(expected[n], 1e-4, 1e-5),
        what, " gives another output ", n);
  }
  std::cout << what << " gives the stored outputs\n";
}

/// The checkpoint NAME.pt, and run(module) in NAME.outputs.pt.
template <class Holder, class Run>
void visit_checkpoint(bool writes, const std::string& name, Holder module, const Run& run) {
  module->eval();
  if (!writes) {
    torch::load(module, name + ".pt");
    expect_same(run(module), name + ".outputs.pt", name + ".pt");
    return;
  }
  // Fresh biases and norms are all alike, and would hide being swapped or left out.
  for (const at::Tensor& parameter : module->parameters()) {
    parameter.normal_(0, 0.4);
  }
  torch::save(module, name + ".pt");
  torch::save(run(module), name + ".outputs.pt");
}

template <class Model>
Tensors run_model(Model& model) {
  const Inputs inputs;
  const auto masks = nn::SequenceMasks().source_lengths(inputs.lengths);
  const nn::Generated best =
      model->generate(inputs.source, nn::SearchOptions(0, 1, 5).beam_size(2), masks);
  return {model(inputs.source, inputs.target, masks), best.tokens, best.lengths, best.scores};
}

Tensors run_archive(const std::string& path) {
  const Inputs inputs;
  torch::jit::Module script = torch::jit::load(path);
  const c10::IValue best =
      script.run_method("generate", inputs.source, 0, 1, 5, 2, 0.0, false, inputs.lengths);
  const auto& parts = best.toTupleRef().elements();
  return {script.forward({inputs.source, inputs.target, inputs.lengths}).toTensor(),
          parts[0].toTensor(), parts[1].toTensor(), parts[2].toTensor()};
}

/// A checkpoint, and the archive NAME.script.pt.
template <class Model>
void visit_model(bool writes, const std::string& name, const Model& model) {
  visit_checkpoint(writes, name, model, run_model<Model>);
  if (writes) {
    attnops::to_torchscript(model).save(name + ".script.pt");
  }
  expect_same(run_archive(name + ".script.pt"), name + ".outputs.pt", name + ".script.pt");
}

}  // namespace

int main(int argc, char** argv) {
  TORCH_CHECK(argc == 3, "Usage: ", argv[0], " write|check FOLDER");
  const bool writes = std::string(argv[1]) == "write";
  const std::string folder = std::string(argv[2]) + "/";
  const at::NoGradGuard no_grad;
  // So that checking starts from other weights than were stored.
  at::manual_seed(writes ? 0 : 1);

  const auto layer = nn::LayerOptions(8, 2).dim_feedforward(12);
  visit_model(writes, folder + "transformer",
              nn::EncoderDecoder(nn::EncoderDecoderOptions(9, 9, layer)
                                     .num_encoder_layers(1)
                                     .num_decoder_layers(2)
                                     .positions(nn::AbsolutePositions::kLearned)
                                     .max_length(8)));
  const auto t5_layer =
      nn::LayerOptions(layer)
          .norm(nn::Normalization::kRmsNorm)
          .gated(true)
          .bias(false)
          .num_kv_heads(1)
          .positions(nn::RelativePositionOptions(nn::RelativePositions::kBuckets).num_buckets(8));
  visit_model(writes, folder + "tied_transformer",
              nn::EncoderDecoder(nn::EncoderDecoderOptions(9, 9, t5_layer)
                                     .num_encoder_layers(1)
                                     .num_decoder_layers(1)
                                     .share_embeddings(true)
                                     .tie_output(true)));
  visit_model(writes, folder + "recurrent",
              nn::RecurrentEncoderDecoder(nn::RecurrentEncoderDecoderOptions(9, 9, 8)));
  visit_checkpoint(
      writes, folder + "attention",
      nn::MultiheadAttention(nn::MultiheadAttentionOptions(8, 2).kdim(4).vdim(4).positions(
          nn::RelativePositionOptions(nn::RelativePositions::kClipped).max_distance(2))),
      [](nn::MultiheadAttention& module) {
        const at::Tensor x = at::arange(48, at::kFloat).sin();
        return Tensors{module(x.view({2, 3, 8}), x.view({2, 6, 4}), x.view({2, 6, 4}))};
      });
}

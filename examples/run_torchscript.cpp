// Loads a TorchScript model that calls attnops operators, and runs it. Linking attnops::attnops is
// all that it takes: the library registers the operators as it loads.

#include <ATen/Context.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <CLI/CLI.hpp>
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "io/exit_status.h"

namespace {

int run(int argc, char** argv) {
  std::string path;
  std::vector<int64_t> shape{2, 16, 64};
  std::vector<int64_t> tokens{2, 3, 4};
  std::string device_name = "cpu";
  uint64_t seed = 0;
  CLI::App app("Runs a TorchScript model, which may call attnops operators.");
  app.option_defaults()->always_capture_default();
  app.add_option("model", path, "The saved model")->required()->check(CLI::ExistingFile);
  app.add_option("--tokens", tokens, "The source, for a model from `seq2seq export`");
  app.add_option("--shape", shape, "The shape of a random input, for any other model");
  app.add_option("--device", device_name, "cpu, cuda or cuda:N");
  app.add_option("--seed", seed, "Seeds the random input");
  CLI11_PARSE(app, argc, argv);

  const at::Device device(device_name);
  torch::jit::Module model = torch::jit::load(path, device);
  TORCH_CHECK(!model.hasattr("format_version") || model.find_method("forward"), path,
              " is a training checkpoint. Make a TorchScript model of it with `seq2seq export`");
  TORCH_CHECK(model.find_method("forward") || model.find_method("generate"), path,
              " must have a forward method, got only weights, as torch::save writes them");
  model.eval();
  at::manual_seed(seed);
  const at::NoGradGuard no_grad;

  if (model.hasattr("target_vocabulary")) {
    const c10::IValue result = model.run_method(
        "generate", at::tensor(tokens).unsqueeze(0).to(device), model.attr("start_token"),
        model.attr("end_token"), model.attr("max_output_length"));
    const at::Tensor output = result.toTupleRef().elements()[0].toTensor()[0];
    const auto vocabulary = model.attr("target_vocabulary").to<std::vector<std::string>>();
    for (int64_t step = 0; step < output.size(0); ++step) {
      std::cout << (step > 0 ? " " : "") << vocabulary.at(output[step].item<int64_t>());
    }
    std::cout << '\n';
  } else {
    const at::Tensor input = at::randn(shape, device);
    const at::Tensor output = model.forward({input}).toTensor();
    std::cout << "input " << input.sizes() << " -> output " << output.sizes() << ", with norm "
              << output.norm().item<double>() << '\n';
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return examples::exit_status_of("run_torchscript", [&] { return run(argc, argv); });
}

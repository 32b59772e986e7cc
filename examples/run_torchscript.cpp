// Loads a TorchScript model that calls attnops operators, and runs it. Linking attnops::attnops is
// all that it takes: the library registers the operators as it loads.

#include <ATen/ops/randn.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/serialization/import.h>

#include <CLI/CLI.hpp>
#include <cstdint>
#include <exception>
#include <iostream>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
  std::string path;
  std::vector<int64_t> shape{2, 16, 64};
  uint64_t seed = 0;
  CLI::App app("Runs a TorchScript model, which may call attnops operators, on a random tensor.");
  app.add_option("model", path, "The saved model")->required()->check(CLI::ExistingFile);
  app.add_option("--shape", shape, "The input's shape")->capture_default_str();
  app.add_option("--seed", seed, "Seeds the input")->capture_default_str();
  CLI11_PARSE(app, argc, argv);

  torch::jit::Module model = torch::jit::load(path);
  model.eval();

  at::manual_seed(seed);
  const c10::InferenceMode inference;
  const at::Tensor input = at::randn(shape);
  const at::Tensor output = model.forward({input}).toTensor();
  std::cout << "input " << input.sizes() << " -> output " << output.sizes() << ", with norm "
            << output.norm().item<double>() << '\n';
  return 0;
} catch (const c10::Error& error) {
  std::cerr << "run_torchscript: " << error.what_without_backtrace() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << "run_torchscript: " << error.what() << '\n';
  return 1;
}

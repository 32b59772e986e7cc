// A program that does not link attnops, for the switch to reach by preloading.
#include <ATen/Context.h>
#include <ATen/ops/randn.h>
#include <fmt/format.h>
#include <torch/csrc/jit/serialization/import.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

#include "io/exit_status.h"

namespace {

int run(int argc, char** argv) {
  std::string path;
  std::vector<int64_t> shape;
  size_t runs = 9;
  CLI::App app("Prints the median seconds that a TorchScript model takes, and its output's norm.");
  app.add_option("model", path, "The saved model")->required()->check(CLI::ExistingFile);
  app.add_option("--shape", shape, "The shape of its random input")->required();
  app.add_option("--runs", runs)->capture_default_str()->check(CLI::Range(1, 1000));
  CLI11_PARSE(app, argc, argv);

  torch::jit::Module model = torch::jit::load(path);
  model.eval();
  at::manual_seed(0);
  const at::NoGradGuard no_grad;
  const at::Tensor input = at::randn(shape);
  at::Tensor output;
  std::vector<double> seconds(runs);
  for (double& run : seconds) {
    const auto start = std::chrono::steady_clock::now();
    output = model.forward({input}).toTensor();
    run = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(seconds);
  fmt::print("{} {}\n", seconds[runs / 2], output.norm().item<double>());
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return examples::exit_status_of("plain_libtorch", [&] { return run(argc, argv); });
}

// Loads an AOTInductor package that calls attnops operators, and runs it. It takes only linking
// attnops::attnops, which registers the operators as it loads, and libtorch.so.

#include <ATen/Context.h>
#include <ATen/ops/randn.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <CLI/CLI.hpp>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "io/exit_status.h"

namespace {

int run(int argc, char** argv) {
  std::string path;
  std::vector<int64_t> shape{2, 16, 64};
  std::string device = "cpu";
  uint64_t seed = 0;
  CLI::App app("Runs an AOTInductor package, which may call attnops operators.");
  app.option_defaults()->always_capture_default();
  app.add_option("package", path, "The .pt2 file")->required()->check(CLI::ExistingFile);
  app.add_option("--shape", shape, "The shape of a random input");
  app.add_option("--device", device, "The device that the package was compiled for");
  app.add_option("--seed", seed, "Seeds the random input");
  CLI11_PARSE(app, argc, argv);

  // Unless this is set, a package trusts its inputs' shapes, and reads past a small one.
  setenv("AOTI_RUNTIME_CHECK_INPUTS", "1", /*overwrite=*/1);
  torch::inductor::AOTIModelPackageLoader model(path);
  at::manual_seed(seed);
  const at::Tensor input = at::randn(shape, at::Device(device));
  const at::Tensor output = model.run({input}).at(0);
  std::cout << "input " << input.sizes() << " -> output " << output.sizes() << ", with norm "
            << output.norm().item<double>() << '\n';
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return examples::exit_status_of("run_aoti", [&] { return run(argc, argv); });
}

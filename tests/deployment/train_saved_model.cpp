// Loads the TorchScript model named on the command line, checks it against the output that Python
// saved in it, and trains it. It uses no header or symbol of attnops: linking must be enough.
#include <ATen/core/grad_mode.h>
#include <torch/csrc/jit/serialization/import.h>

#include <exception>
#include <iostream>

namespace {

constexpr int kSteps = 150;
constexpr double kLearningRate = 0.3;

double train_step(torch::jit::Module& model, const at::Tensor& input, const at::Tensor& target) {
  const at::Tensor loss = model.forward({input}).toTensor().sub(target).square().mean();
  loss.backward();
  const at::NoGradGuard no_grad;
  for (const auto& [name, parameter] : model.named_parameters()) {
    TORCH_CHECK(parameter.grad().defined() && parameter.grad().ne(0).any().item<bool>(),
                "no gradient reached ", name);
    parameter.sub_(parameter.grad(), kLearningRate);
    parameter.mutable_grad().reset();
  }
  return loss.item<double>();
}

void check_and_train(const char* path) {
  torch::jit::Module model = torch::jit::load(path);
  const at::Tensor input = model.attr("example_input").toTensor();
  const at::Tensor saved_output = model.attr("example_output").toTensor();
  TORCH_CHECK(model.forward({input}).toTensor().allclose(saved_output, 1e-5, 1e-5),
              "the output differs from Python's");

  // Each position's previous token: only attention can bring it there.
  const at::Tensor target = input.roll(1, 1);
  const double first_loss = train_step(model, input, target);
  double last_loss = first_loss;
  for (int step = 1; step < kSteps; ++step) {
    last_loss = train_step(model, input, target);
  }
  std::cout << "loss " << first_loss << " -> " << last_loss << '\n';
  TORCH_CHECK(last_loss < first_loss / 4, "the model did not learn");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: " << argv[0] << " MODEL.pt\n";
    return 2;
  }
  try {
    check_and_train(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return 0;
}

// Names nothing of attnops, so a linker that drops unused libraries would lose the operators.
#include <ATen/ops/ones.h>
#include <torch/csrc/jit/serialization/import.h>

#include <iostream>

int main(int argc, char** argv) {
  torch::jit::Module layer = torch::jit::load(argv[argc - 1]);
  std::cout << layer.forward({at::ones({2, 5, 8})}).toTensor().sizes() << '\n';
}

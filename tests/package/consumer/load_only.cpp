// Names nothing of attnops, so a linker that drops unused libraries would lose the operators.
#include <torch/csrc/jit/serialization/import.h>

#include <iostream>

int main(int argc, char** argv) {
  std::cout << torch::jit::load(argv[argc - 1]).forward({}).toTensor().sum().item<float>() << '\n';
}

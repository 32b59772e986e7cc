#include <fmt/format.h>
#include <torch/library.h>
#include <torch/version.h>

#include "attnops/attention.h"
#include "cpu/paths.h"
#include "ops/common/cuda/call.h"

namespace attnops {

std::string build_info() {
  return fmt::format("attnops {}\nLibTorch {}\nCPU path: {}\nCUDA architectures: {}",
                     ATTNOPS_VERSION, TORCH_VERSION, cpu::current_path().name,
                     ops::cuda_architectures());
}

// This claims the namespace. Every other operator is defined in a fragment of it.
TORCH_LIBRARY(attnops, library) {
  library.def("build_info() -> str", &build_info);
}

}  // namespace attnops

#pragma once

#include <string>
#include <vector>

#include "cuda/arguments.h"

// The tile shapes that the tuner tries, in bfloat16. Each pass has a file, so they compile at once.
namespace attnops::tuning {

struct Candidate {
  int head_size;
  std::string shape;  // as the files of kernels/sets spell it
  cuda::TiledKernel kernel;
};

std::vector<Candidate> forward_candidates();
std::vector<Candidate> query_gradient_candidates();
std::vector<Candidate> key_gradient_candidates();

}  // namespace attnops::tuning

#include "shapes.h"

namespace attnops::tuning {

std::vector<Candidate> forward_candidates() {
  return candidates_of<cuda::ForwardKernel, 1, 2, Shape{4, 2, 32, 64, 32}, Shape{4, 2, 32, 64, 128},
                       Shape{8, 1, 64, 64, 128}, Shape{4, 2, 32, 128, 64}, Shape{4, 1, 64, 128, 64},
                       Shape{8, 1, 64, 128, 128}>();
}

}  // namespace attnops::tuning

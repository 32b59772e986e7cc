#include "shapes.h"

namespace attnops::tuning {

std::vector<Candidate> query_gradient_candidates() {
  return candidates_of<cuda::QueryGradientKernel, 2, 2, Shape{4, 1, 64, 64, 64},
                       Shape{4, 2, 64, 64, 64}, Shape{8, 1, 64, 64, 64}, Shape{4, 1, 32, 128, 32},
                       Shape{4, 2, 32, 128, 32}, Shape{8, 1, 64, 128, 64}>();
}

}  // namespace attnops::tuning

#include "shapes.h"

namespace attnops::tuning {

std::vector<Candidate> key_gradient_candidates() {
  return candidates_of<cuda::KeyGradientKernel, 2, 4, Shape{4, 1, 32, 64, 32},
                       Shape{4, 2, 32, 64, 32}, Shape{8, 1, 64, 64, 64}, Shape{4, 1, 16, 128, 16},
                       Shape{4, 1, 64, 128, 64}, Shape{8, 1, 32, 128, 32}>();
}

}  // namespace attnops::tuning

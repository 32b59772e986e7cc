#pragma once

#include "candidates.h"
#include "cuda/kernels/kernel_sets.h"

namespace attnops::tuning {

using Shape = cuda::TensorCoreShape;

template <template <class> class Pass, int OwnInputs, int Slots, Shape... Shapes>
std::vector<Candidate> candidates_of() {
  const auto spelled = [](const Shape& shape) {
    std::string text = "{";
    text += std::to_string(shape.warps);
    for (const int number : {shape.tiles, shape.columns, shape.slice, shape.plain_columns}) {
      text.append(", ").append(std::to_string(number));
    }
    return text + "}";
  };
  return {Candidate{
      Shapes.slice, spelled(Shapes),
      cuda::tiled<Pass, cuda::TensorCoreEngine<Shapes.slice, Shapes, OwnInputs, Slots>>()}...};
}

}  // namespace attnops::tuning

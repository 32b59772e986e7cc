#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace examples::vision {

/// Values from 0 to 1, row by row.
struct Plane {
  int64_t rows = 0, columns = 0;
  std::vector<float> values;
};

/// Where one block's query looked. Each of its keys covers a square of the image.
struct Gaze {
  Plane weights;
  int64_t side = 1;  // of that square, in pixels
};

/// The image once for each gaze, with its weights in red, and a ring around the chosen pixel.
std::string draw_gazes(const Plane& image, int64_t row, int64_t column,
                       const std::vector<Gaze>& gazes);

}  // namespace examples::vision

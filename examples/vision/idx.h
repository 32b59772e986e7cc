#pragma once

#include <cstdint>
#include <string>

// Labelled grey images in IDX files, as MNIST and its kin have them.
namespace examples::vision {

/// Of an image. A training batch of larger ones would take gigabytes.
constexpr int64_t kMaxSide = 256;

struct ImageSet {
  int64_t count = 0, rows = 0, columns = 0;
  std::string pixels;  // a byte each, image by image and row by row
  std::string labels;  // a byte each
};

struct ImageSets {
  ImageSet training, test;
};

/// The folder has four files, gzipped or not. Each name holds "images" or "labels", and "train" or
/// else "t10k" or "test". A fault throws std::runtime_error, and names the file.
ImageSets read_folder(const std::string& folder);

}  // namespace examples::vision

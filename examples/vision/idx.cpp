#include "vision/idx.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <ranges>
#include <set>
#include <stdexcept>
#include <vector>

#include "common/text.h"

namespace examples::vision {
namespace {

struct IdxArray {
  std::vector<int64_t> sizes;
  std::string values;
};

/// The header is 0, 0, the type, the rank, and then each size in four bytes, highest first.
IdxArray read_idx(const std::string& path, size_t rank) {
  constexpr char kUnsignedBytes = 8;
  IdxArray array{{}, read_file(path)};
  std::string& bytes = array.values;
  const size_t header = 4 + 4 * rank;
  if (bytes.size() < header) {
    throw std::runtime_error(fmt::format(
        "{} is cut short: it must have a header of {} bytes, got {}", path, header, bytes.size()));
  }
  const std::string magic{0, 0, kUnsignedBytes, static_cast<char>(rank)};
  if (!bytes.starts_with(magic)) {
    const std::vector<uint8_t> start(bytes.begin(), bytes.begin() + 4);
    throw std::runtime_error(fmt::format(
        "{} must be an IDX file of bytes with {} axes, which starts with [0, 0, 8, {}], got {}",
        path, rank, rank, start));
  }
  double values = 1;
  for (size_t first = 4; first < header; first += 4) {
    int64_t size = 0;
    for (size_t n = first; n < first + 4; ++n) {
      size = 256 * size + static_cast<uint8_t>(bytes[n]);
    }
    array.sizes.push_back(size);
    values *= static_cast<double>(size);
  }
  bytes.erase(0, header);
  if (values == 0 || values != static_cast<double>(bytes.size())) {
    throw std::runtime_error(
        fmt::format("{} must hold the {} values that its header states, and at least 1, got {}",
                    path, fmt::join(array.sizes, " x "), bytes.size()));
  }
  return array;
}

std::string find_file(const std::string& folder, bool is_training, std::string_view kind) {
  std::set<std::string> found;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = lower_case(entry.path().filename().string());
    const auto has = [&](std::string_view word) { return name.find(word) != std::string::npos; };
    // macOS leaves hidden companions of each file.
    if (entry.is_regular_file() && !name.starts_with('.') && has(kind) &&
        (is_training ? has("train") : has("t10k") || has("test"))) {
      found.insert(entry.path().string());
    }
  }
  // A file often lies beside the gzip that it came from.
  if (!found.empty()) {
    found.erase(*found.begin() + ".gz");
  }
  if (found.size() != 1) {
    throw std::runtime_error(
        fmt::format("{} must have one file with \"{}\" and {} in its name, got {}", folder, kind,
                    is_training ? R"("train")" : R"("t10k" or "test")",
                    found.empty() ? "none" : fmt::to_string(fmt::join(found, " and "))));
  }
  return *found.begin();
}

ImageSet read_set(const std::string& images_path, const std::string& labels_path) {
  IdxArray images = read_idx(images_path, 3);
  IdxArray labels = read_idx(labels_path, 1);
  if (std::max(images.sizes[1], images.sizes[2]) > kMaxSide) {
    throw std::runtime_error(
        fmt::format("{0} must have images of at most {1} x {1} pixels, got {2} x {3}", images_path,
                    kMaxSide, images.sizes[1], images.sizes[2]));
  }
  if (labels.sizes[0] != images.sizes[0]) {
    throw std::runtime_error(
        fmt::format("{} must have a label for each of the {} images in {}, got {}", labels_path,
                    images.sizes[0], images_path, labels.sizes[0]));
  }
  return {images.sizes[0], images.sizes[1], images.sizes[2], std::move(images.values),
          std::move(labels.values)};
}

}  // namespace

ImageSets read_folder(const std::string& folder) {
  const std::string test_path = find_file(folder, false, "images");
  ImageSets sets{read_set(find_file(folder, true, "images"), find_file(folder, true, "labels")),
                 read_set(test_path, find_file(folder, false, "labels"))};
  if (sets.test.rows != sets.training.rows || sets.test.columns != sets.training.columns) {
    throw std::runtime_error(fmt::format(
        "{} must have images of the training set's {} x {} pixels, got {} x {}", test_path,
        sets.training.rows, sets.training.columns, sets.test.rows, sets.test.columns));
  }
  const auto last_label = [](const ImageSet& set) -> int {
    return std::ranges::max(set.labels |
                            std::views::transform([](uint8_t label) { return label; }));
  };
  if (const int last = last_label(sets.training), found = last_label(sets.test); found > last) {
    throw std::runtime_error(fmt::format("{} must have the training set's labels, 0 to {}, got {}",
                                         find_file(folder, false, "labels"), last, found));
  }
  return sets;
}

}  // namespace examples::vision

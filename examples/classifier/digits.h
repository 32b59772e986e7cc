#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace examples::classifier {

constexpr int64_t kSide = 8;
constexpr int64_t kClasses = 10;
constexpr float kFullInk = 16;

struct Digit {
  std::array<float, kSide * kSide> pixels;  // by rows, from 0 to kFullInk
  int64_t label;

  bool operator==(const Digit&) const = default;
};

/// Reads lines of 64 pixels and a label, split by commas, semicolons, tabs or spaces.
std::vector<Digit> read_digits(std::string_view text, const std::string& file_name);

}  // namespace examples::classifier

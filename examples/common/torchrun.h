#pragma once

#include <fmt/format.h>

#include <charconv>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

namespace examples {

inline bool is_under_torchrun() {
  return std::getenv("WORLD_SIZE") != nullptr;
}

/// One of the environment variables that torchrun sets.
inline int torchrun_number(const char* name, int low, int high) {
  const char* found = std::getenv(name);
  const std::string_view text = found != nullptr ? found : "";
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number < low || number > high) {
    throw std::invalid_argument(fmt::format(
        "{} must be from {} to {}, as torchrun sets it, got '{}'", name, low, high, text));
  }
  return number;
}

}  // namespace examples

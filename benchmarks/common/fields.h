#pragma once

#include <istream>
#include <optional>
#include <string>
#include <string_view>

namespace attnops::bench {

/// The value on the first line of the form "name: value", as /proc and build_info write them.
inline std::optional<std::string> find_field(std::istream&& lines, std::string_view name) {
  for (std::string line; std::getline(lines, line);) {
    const size_t colon = line.find_first_not_of(" \t", name.size());
    if (line.starts_with(name) && colon != std::string::npos && line[colon] == ':') {
      const size_t value = line.find_first_not_of(" \t", colon + 1);
      return value == std::string::npos ? "" : line.substr(value);
    }
  }
  return std::nullopt;
}

}  // namespace attnops::bench

#include "models/files.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace attnops::models::detail {

std::string read_file(const std::string& path) {
  constexpr uintmax_t kMostBytes = uintmax_t{1} << 30;
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) {
    throw std::runtime_error(fmt::format("cannot read {}: {}", path, error.message()));
  }
  if (size > kMostBytes) {
    throw std::runtime_error(
        fmt::format("{} must have at most {} bytes, got {}", path, kMostBytes, size));
  }
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes))) {
    throw std::runtime_error(
        fmt::format("cannot read {}: {}", path, std::generic_category().message(errno)));
  }
  return bytes;
}

}  // namespace attnops::models::detail

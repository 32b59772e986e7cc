#include "common/files.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace examples {

void write_atomically(const std::string& path, std::string_view bytes) {
  // Renaming would replace a link or a device, not write to it.
  const std::filesystem::path target = std::filesystem::weakly_canonical(path);
  if (std::filesystem::exists(target) && !std::filesystem::is_regular_file(target)) {
    throw std::runtime_error(fmt::format("cannot write {}: it is not a regular file", path));
  }
  const std::string partial = fmt::format("{}.{}.partial", target.string(), getpid());
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(partial.c_str(), "wb"),
                                                             std::fclose);
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0 ||
      std::rename(partial.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    std::remove(partial.c_str());
    throw std::system_error(cause, std::generic_category(), "cannot write " + path);
  }
}

}  // namespace examples

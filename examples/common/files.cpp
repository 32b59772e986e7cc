#include "common/files.h"

#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace examples {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr std::string_view kPartial = ".partial";

/// Whether `name` is TARGET.PID.partial.
bool is_partial_of(std::string_view name, const std::string& target) {
  if (name.size() <= target.size() + 1 + kPartial.size() || !name.starts_with(target + ".") ||
      !name.ends_with(kPartial)) {
    return false;
  }
  name.remove_prefix(target.size() + 1);
  name.remove_suffix(kPartial.size());
  return std::ranges::all_of(name, [](char digit) { return digit >= '0' && digit <= '9'; });
}

/// A writer holds a lock on its partial file, which ends with the process however that ends.
void remove_abandoned_partials(const std::filesystem::path& target) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(target.parent_path(), ignored)) {
    if (is_partial_of(entry.path().filename().string(), target.filename().string()) &&
        entry.is_regular_file(ignored)) {
      const File file(std::fopen(entry.path().c_str(), "r+b"), std::fclose);
      if (file && flock(fileno(file.get()), LOCK_EX | LOCK_NB) == 0) {
        std::remove(entry.path().c_str());
      }
    }
  }
}

}  // namespace

void write_atomically(const std::string& path, std::string_view bytes) {
  // Renaming would replace a link or a device, not write to it.
  const std::filesystem::path target =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  if (std::filesystem::exists(target) && !std::filesystem::is_regular_file(target)) {
    throw std::runtime_error(fmt::format("cannot write {}: it is not a regular file", path));
  }
  remove_abandoned_partials(target);
  const std::string partial = fmt::format("{}.{}{}", target.string(), getpid(), kPartial);
  const File file(std::fopen(partial.c_str(), "wb"), std::fclose);
  if (file) {
    flock(fileno(file.get()), LOCK_EX);
  }
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0 ||
      std::rename(partial.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    std::remove(partial.c_str());
    throw std::system_error(cause, std::generic_category(), "cannot write " + path);
  }
}

void check_output(std::string_view flag, const std::string& path) {
  if (!path.empty() &&
      !std::filesystem::is_directory(std::filesystem::absolute(path).parent_path())) {
    throw std::invalid_argument(
        fmt::format("{} must be in a folder that exists, got {}", flag, path));
  }
}

void refuse_to_replace(const std::string& input, const std::string& output) {
  if (std::error_code absent; std::filesystem::equivalent(input, output, absent)) {
    throw std::invalid_argument("an output must not replace an input, got " + output + " as both");
  }
}

}  // namespace examples

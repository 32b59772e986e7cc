#include "io/output_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <map>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace examples {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr std::string_view kPartial = ".partial";

/// What the names of its partial files start with. It leaves room for the rest of them.
std::string stem_of(const std::filesystem::path& target) {
  return target.filename().string().substr(0, 200);
}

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
    if (is_partial_of(entry.path().filename().string(), stem_of(target)) &&
        entry.is_regular_file(ignored)) {
      const File file(std::fopen(entry.path().c_str(), "r+b"), std::fclose);
      if (file && flock(fileno(file.get()), LOCK_EX | LOCK_NB) == 0) {
        std::remove(entry.path().c_str());
      }
    }
  }
}

/// The flag of each output that this process has.
std::map<std::filesystem::path, std::string> flags_by_target;

/// Also follows a link to a file that does not exist yet.
std::filesystem::path without_links(const std::string& path) {
  std::error_code ignored;
  std::filesystem::path target = std::filesystem::absolute(path);
  constexpr int kMostLinks = 40;
  for (int links = 0; links < kMostLinks && std::filesystem::is_symlink(target, ignored); ++links) {
    target = target.parent_path() / std::filesystem::read_symlink(target);
  }
  return std::filesystem::weakly_canonical(target);
}

bool is_of_kind(const std::filesystem::path& path, const FileKind& kind) {
  std::ifstream file(path, std::ios::binary);
  std::vector<std::string_view> missing = kind.marks;
  // Blocks overlap by more than a mark's length.
  constexpr std::streamoff kOverlap = 256;
  std::string block(size_t{1} << 20, '\0');
  for (bool is_first = true; file; is_first = false) {
    file.read(block.data(), std::ssize(block));
    const std::string_view bytes(block.data(), file.gcount());
    if (is_first &&
        !bytes.substr(std::min(kind.start_offset, bytes.size())).starts_with(kind.start)) {
      return false;
    }
    std::erase_if(missing, [&](std::string_view mark) { return bytes.find(mark) != bytes.npos; });
    if (missing.empty()) {
      return true;
    }
    file.seekg(-kOverlap, std::ios::cur);
  }
  return false;
}

}  // namespace

OutputFile::OutputFile(std::string_view flag, std::string path, FileKind kind)
    : flag_(flag), path_(std::move(path)), kind_(std::move(kind)) {
  if (path_.empty()) {
    return;
  }
  target_ = without_links(path_);
  check();
  if (const auto [other, is_new] = flags_by_target.emplace(target_, flag_); !is_new) {
    refuse("differ from " + other->second);
  }
}

OutputFile::~OutputFile() {
  flags_by_target.erase(target_);
}

void OutputFile::check() const {
  struct stat existing{};
  const bool exists = stat(path_.c_str(), &existing) == 0;
  if (exists && !S_ISREG(existing.st_mode)) {
    refuse("be a regular file, and no folder, device or pipe");
  }
  for (const auto& [number, name] :
       {std::pair(STDIN_FILENO, "input"), {STDOUT_FILENO, "output"}, {STDERR_FILENO, "error"}}) {
    if (struct stat stream{}; exists && fstat(number, &stream) == 0 &&
                              stream.st_dev == existing.st_dev &&
                              stream.st_ino == existing.st_ino) {
      refuse(fmt::format("not be the file of standard {}", name));
    }
  }
  if (!std::filesystem::is_directory(target_.parent_path()) || !target_.has_filename()) {
    refuse("be in a folder that exists");
  }
  if (access(target_.parent_path().c_str(), W_OK) != 0 ||
      (exists && access(target_.c_str(), W_OK) != 0)) {
    refuse("be a place that may be written");
  }
  if (exists && existing.st_size > 0 && kind_.name.empty()) {
    refuse("not replace a file unless it is empty");
  }
  if (exists && existing.st_size > 0 && !is_of_kind(target_, kind_)) {
    refuse(fmt::format("not replace a file unless it is empty or {}", kind_.name));
  }
}

void OutputFile::refuse(std::string_view rule) const {
  throw std::runtime_error(fmt::format("{} must {}, got {}", flag_, rule, path_));
}

void OutputFile::write(std::string_view bytes) const {
  if (path_.empty()) {
    return;
  }
  check();  // The work since the first check may have taken hours.
  remove_abandoned_partials(target_);
  struct stat old{};
  const bool replaces = stat(target_.c_str(), &old) == 0;
  const std::string partial =
      target_.parent_path() / fmt::format("{}.{}{}", stem_of(target_), getpid(), kPartial);
  const int number = open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW,
                          replaces ? 0600 : 0666);
  const File file(number < 0 ? nullptr : fdopen(number, "wb"), std::fclose);
  if (file) {
    flock(number, LOCK_EX);
  }
  if (file && replaces) {
    // If the group cannot be kept, its rights must not go to another. Some disks keep no modes.
    const bool keeps_group = fchown(number, old.st_uid, old.st_gid) == 0 ||
                             fchown(number, static_cast<uid_t>(-1), old.st_gid) == 0;
    fchmod(number, old.st_mode & (keeps_group ? 0777 : 0707));
  }
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fflush(file.get()) != 0 || fsync(number) != 0 ||
      std::rename(partial.c_str(), target_.c_str()) != 0) {
    const int cause = errno;
    std::remove(partial.c_str());
    throw std::system_error(cause, std::generic_category(), "cannot write " + path_);
  }
}

}  // namespace examples

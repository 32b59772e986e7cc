#include "seq2seq/files.h"

#include <fmt/format.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <system_error>

#include "common/text.h"

namespace examples::seq2seq {
namespace {

std::string seal_of(std::string_view archive) {
  return fmt::format("\nseq2seq crc32 {:08x}\n", checksum(archive));
}

}  // namespace

uint32_t checksum(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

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

std::string seal(const std::string& archive) {
  return archive + seal_of(archive);
}

std::string read_sealed(const std::string& path) {
  const std::string bytes = read_file(path);
  const size_t seal_size = seal_of("").size();
  std::string archive = bytes.substr(0, bytes.size() - std::min(seal_size, bytes.size()));
  if (!bytes.ends_with(seal_of(archive))) {
    throw std::runtime_error(fmt::format(
        "{} is damaged, or is not a model that `seq2seq train` saved: its checksum is wrong",
        path));
  }
  return archive;
}

}  // namespace examples::seq2seq

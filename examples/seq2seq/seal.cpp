#include "seq2seq/seal.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <stdexcept>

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

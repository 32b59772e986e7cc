#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace examples::seq2seq {

uint32_t checksum(std::string_view bytes);

/// Appends a line with the checksum. LibTorch does not check an archive's own, and zip readers
/// ignore what follows an archive.
std::string seal(const std::string& archive);

/// The archive that was sealed. Throws if the file is anything else.
std::string read_sealed(const std::string& path);

}  // namespace examples::seq2seq

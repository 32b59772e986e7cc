#include "models/tokenizers/byte_alphabet.h"

#include <array>

#include "models/tokenizers/unicode.h"

namespace attnops::models::detail {
namespace {

constexpr auto kCodeOfByte = [] {
  std::array<char32_t, 256> codes{};
  char32_t next = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    codes[byte] = byte <= ' ' || (byte >= 0x7F && byte <= 0xA0) || byte == 0xAD ? next++ : byte;
  }
  return codes;
}();

/// Or -1.
constexpr auto kByteOfCode = [] {
  std::array<int, 512> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) {
    bytes[kCodeOfByte[byte]] = byte;
  }
  return bytes;
}();

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string piece;
  for (const char byte : bytes) {
    append_character(piece, kCodeOfByte[static_cast<unsigned char>(byte)]);
  }
  return piece;
}

std::string bytes_spelled_by(std::string_view piece) {
  std::string bytes;
  for (size_t at = 0; at < piece.size();) {
    const auto [code, size] = character_at(piece, at);
    if (code >= kByteOfCode.size() || kByteOfCode[code] < 0) {
      return std::string(piece);
    }
    bytes += static_cast<char>(kByteOfCode[code]);
    at += size;
  }
  return bytes;
}

}  // namespace attnops::models::detail

#pragma once

#include <string>
#include <string_view>

namespace attnops::models::detail {

/// A byte-level vocabulary writes each byte as a character: itself if that is visible in Latin-1,
/// and else the next from U+0100 on.
std::string spell_bytes(std::string_view bytes);
/// A piece with any other character stands for itself.
std::string bytes_spelled_by(std::string_view piece);

}  // namespace attnops::models::detail

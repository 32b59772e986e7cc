#pragma once

#include <string_view>

namespace examples::transcribe {

/// Whether a token is timed as the start of a word. `rest` is the text's bytes from that token on,
/// since a token may hold only a part of a character.
bool starts_word(std::string_view rest);

}  // namespace examples::transcribe

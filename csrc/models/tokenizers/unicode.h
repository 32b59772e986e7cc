#pragma once

#include <string>
#include <string_view>

namespace attnops::models::detail {

/// The size of the character that starts the text, which must not be empty. Bytes that are no
/// character give a negative size: that of their longest start which a character could have.
int checked_character_size(std::string_view bytes);
/// The number of bytes before the first that breaks UTF-8.
size_t valid_size(std::string_view bytes);
/// Throws std::invalid_argument, which says `name`, unless the bytes are UTF-8.
void require_utf8(std::string_view bytes, std::string_view name);

// From here on, a text must be UTF-8.

struct Character {
  char32_t code;
  size_t size;
};
Character character_at(std::string_view text, size_t at);
/// Where the character starts that ends at `end`.
size_t start_of_previous(std::string_view text, size_t end);
void append_character(std::string& text, char32_t code);

template <typename Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text, at);
    visit(code, text.substr(at, size));
    at += size;
  }
}

/// `from` must not be empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

// These answer as the tokenizers package does, whose tables are of several ages.
bool is_space(char32_t code);
bool is_number(char32_t code);
bool is_control(char32_t code);
bool is_accent(char32_t code);
bool is_punctuation(char32_t code);
std::string lowercase(std::string_view text);

struct NormalForm {
  bool is_composed, is_compatible;
};
std::string in_normal_form(std::string_view text, NormalForm form);

/// The first place from `at` on, and the last up to `end`, that a run of spaces reaches.
size_t skip_spaces(std::string_view text, size_t at);
size_t skip_spaces_back(std::string_view text, size_t end);

}  // namespace attnops::models::detail

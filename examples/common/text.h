#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "io/input_lines.h"

namespace examples {

using Words = std::vector<std::string>;

/// Attention's time grows with the square of a sequence's length, so longer ones are refused.
constexpr size_t kMaxTokens = 4096;

/// A small gzip can hold any amount, so one that unzips to more is refused.
constexpr size_t kMaxUnzippedBytes = size_t{1} << 30;
/// SentencePiece's time can grow with the square of a word's length, and its trainer dies on 64
/// KiB.
constexpr size_t kMaxWordBytes = size_t{1} << 15;

/// The file's bytes, unzipped if it is gzipped.
std::string read_file(const std::string& path, size_t max_unzipped_bytes = kMaxUnzippedBytes);
/// The same for for_each_line. It reads no further than a line that is too long for that.
std::string read_text(const std::string& path);

/// The line without a byte-order mark or a final CR. Throws std::invalid_argument unless it is
/// UTF-8 with no control character but tabs, of at most kMaxLineBytes.
std::string_view clean_line(std::string_view line);

/// Calls `read` on each clean line. A std::invalid_argument from it becomes a std::runtime_error
/// that starts with "<file_name>:<line number>: ".
void for_each_line(std::string_view text, const std::string& file_name,
                   const std::function<void(std::string_view)>& read);

/// Every field, empty ones too.
std::vector<std::string_view> split_at(std::string_view text, char separator);
/// What lies between runs of blanks: tabs, and spaces of any kind, such as no-break ones. More
/// than kMaxTokens, or one of more than kMaxWordBytes, throws std::invalid_argument.
Words split_words(std::string_view text);
/// The characters of clean text, but for blanks. The same limit holds.
Words split_characters(std::string_view text);
/// Removes the whole characters from the start of `bytes`, and gives them. A byte that is no part
/// of one becomes U+FFFD, but the last few wait for more unless the text `has_ended`.
std::string take_whole_characters(std::string& bytes, bool has_ended);
/// The bytes' characters, with a space for each control character, and no space at either end.
std::string as_one_line(std::string bytes);
/// Changes ASCII letters alone.
std::string lower_case(std::string_view text);

}  // namespace examples

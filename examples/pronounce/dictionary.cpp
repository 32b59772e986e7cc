#include "pronounce/dictionary.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <sstream>
#include <stdexcept>
#include <string_view>
#include <unordered_map>

namespace pronounce {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// The line's words, up to any comment.
std::vector<std::string> split_fields(std::string_view line) {
  if (line.starts_with(kByteOrderMark)) {
    line.remove_prefix(kByteOrderMark.size());
  }
  if (line.ends_with('\r')) {
    line.remove_suffix(1);
  }
  for (const unsigned char byte : line) {
    if (std::iscntrl(byte) != 0 && byte != '\t') {
      throw std::invalid_argument(fmt::format(
          "found the control character {:#04x}; save the file as UTF-8 with LF or CRLF line ends",
          byte));
    }
  }
  std::istringstream stream{std::string(line)};
  std::vector<std::string> fields;
  for (std::string field; stream >> field && field[0] != '#' && !field.starts_with(";;;");) {
    fields.push_back(field);
  }
  return fields;
}

/// "READ(2)" -> "read".
std::string base_word(std::string field) {
  if (const size_t open = field.rfind('('); field.ends_with(')') && open > 0) {
    field = field.substr(0, open);
  }
  for (char& letter : field) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return field;
}

/// "IY1" -> "IY".
std::string phoneme_without_stress(const std::string& field) {
  std::string phoneme = field;
  if (phoneme.back() >= '0' && phoneme.back() <= '2') {
    phoneme.pop_back();
  }
  const auto is_capital = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  if (phoneme.empty() || !std::all_of(phoneme.begin(), phoneme.end(), is_capital)) {
    throw std::invalid_argument(fmt::format(
        "a phoneme is capital letters and an optional stress of 0, 1 or 2, got \"{}\"", field));
  }
  return phoneme;
}

/// The phonemes that follow the word, which is the first field.
Pronunciation parse_pronunciation(const std::vector<std::string>& fields) {
  if (fields.size() < 2) {
    throw std::invalid_argument(fmt::format(
        "expected a word and its phonemes, split by spaces or tabs, got only \"{}\"", fields[0]));
  }
  Pronunciation phonemes(fields.size() - 1);
  std::transform(fields.begin() + 1, fields.end(), phonemes.begin(), phoneme_without_stress);
  return phonemes;
}

}  // namespace

std::vector<Entry> read_dictionary(std::istream& text, const std::string& file_name) {
  std::vector<Entry> entries;
  std::unordered_map<std::string, size_t> index_of_word;
  std::string line;
  for (size_t line_number = 1; std::getline(text, line); ++line_number) {
    try {
      const std::vector<std::string> fields = split_fields(line);
      if (fields.empty()) {
        continue;
      }
      Pronunciation phonemes = parse_pronunciation(fields);
      const auto [found, is_new] = index_of_word.emplace(base_word(fields[0]), entries.size());
      if (is_new) {
        entries.push_back({found->first, {}});
      }
      std::vector<Pronunciation>& known = entries[found->second].pronunciations;
      if (std::find(known.begin(), known.end(), phonemes) == known.end()) {
        known.push_back(std::move(phonemes));
      }
    } catch (const std::invalid_argument& error) {
      throw std::runtime_error(fmt::format("{}:{}: {}", file_name, line_number, error.what()));
    }
  }
  return entries;
}

}  // namespace pronounce

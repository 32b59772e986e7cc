#include "common/text.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <locale>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace examples {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
/// The tab, and Unicode's space separators.
constexpr std::array<std::string_view, 18> kBlanks{
    " ",      "\t",     "\u00A0", "\u1680", "\u2000", "\u2001", "\u2002", "\u2003", "\u2004",
    "\u2005", "\u2006", "\u2007", "\u2008", "\u2009", "\u200A", "\u202F", "\u205F", "\u3000"};

/// The bytes of the blank that the text starts with, or 0.
size_t blank_size(std::string_view text) {
  if (text[0] > ' ' && text[0] <= '~') {
    return 0;
  }
  const auto* const blank =
      std::ranges::find_if(kBlanks, [&](std::string_view each) { return text.starts_with(each); });
  return blank == kBlanks.end() ? 0 : blank->size();
}

/// How many bytes the first `characters` take. It stops early at anything that is not UTF-8.
size_t utf8_bytes(std::string_view text, size_t characters) {
  using Utf8 = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  std::mbstate_t state{};
  const auto* first = reinterpret_cast<const char8_t*>(text.data());
  return std::use_facet<Utf8>(std::locale::classic())
      .length(state, first, first + text.size(), characters);
}

/// Skips blanks, takes token_size(rest) bytes, and repeats.
Words split_tokens(std::string_view text, size_t (*token_size)(std::string_view)) {
  Words tokens;
  for (size_t start = 0; start < text.size();) {
    if (const size_t blank = blank_size(text.substr(start)); blank > 0) {
      start += blank;
      continue;
    }
    if (tokens.size() == kMaxTokens) {
      throw std::invalid_argument(
          fmt::format("a sequence may have at most {} tokens, got more", kMaxTokens));
    }
    const size_t size = token_size(text.substr(start));
    if (size > kMaxWordBytes) {
      throw std::invalid_argument(
          fmt::format("a word may have at most {} bytes, got {}", kMaxWordBytes, size));
    }
    start += tokens.emplace_back(text.substr(start, size)).size();
  }
  return tokens;
}

std::string read_bytes(const std::string& path, size_t max_unzipped_bytes, size_t overlong_line) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) {
    throw std::system_error(errno, std::generic_category(), path);
  }
  std::string bytes;
  std::array<char, 1 << 16> block{};
  size_t line_start = 0;
  for (int count = 0; bytes.size() - line_start < overlong_line &&
                      (count = gzread(file.get(), block.data(), block.size())) > 0;) {
    if (bytes.size() + count > max_unzipped_bytes && gzdirect(file.get()) == 0) {
      throw std::runtime_error(
          fmt::format("{}: a gzipped file must unzip to at most {} bytes, got more. Unzip it first",
                      path, max_unzipped_bytes));
    }
    const std::string_view fresh(block.data(), count);
    if (const size_t end = fresh.rfind('\n'); end != fresh.npos) {
      line_start = bytes.size() + end + 1;
    }
    bytes += fresh;
  }
  int status = Z_OK;
  const char* path_and_cause = gzerror(file.get(), &status);
  if (status != Z_OK) {
    throw std::runtime_error(path_and_cause);
  }
  return bytes;
}

}  // namespace

std::string read_file(const std::string& path, size_t max_unzipped_bytes) {
  return read_bytes(path, max_unzipped_bytes, SIZE_MAX);
}

std::string read_text(const std::string& path) {
  return read_bytes(path, kMaxUnzippedBytes, kOverlongLineBytes);
}

std::string_view clean_line(std::string_view line) {
  if (line.starts_with(kByteOrderMark)) {
    line.remove_prefix(kByteOrderMark.size());
  }
  if (line.ends_with('\r')) {
    line.remove_suffix(1);
  }
  if (line.size() > kMaxLineBytes) {
    throw std::invalid_argument(
        fmt::format("a line must have at most {} bytes, got more; are its line ends LF or CRLF?",
                    kMaxLineBytes));
  }
  const size_t valid = utf8_bytes(line, line.size());
  for (size_t index = 0; index < line.size(); ++index) {
    const auto byte = static_cast<unsigned char>(line[index]);
    if (index == valid || (std::iscntrl(byte) != 0 && byte != '\t')) {
      throw std::invalid_argument(fmt::format(
          "found the byte {:#04x}; save the file as UTF-8 text with LF or CRLF line ends", byte));
    }
  }
  return line;
}

void for_each_line(std::string_view text, const std::string& file_name,
                   const std::function<void(std::string_view)>& read) {
  size_t line_number = 0;
  for (size_t start = 0; start <= text.size();) {
    const std::string_view line = text.substr(start, text.find('\n', start) - start);
    start += line.size() + 1;
    try {
      ++line_number;
      read(clean_line(line));
    } catch (const std::invalid_argument& error) {
      throw std::runtime_error(fmt::format("{}:{}: {}", file_name, line_number, error.what()));
    }
  }
}

std::vector<std::string_view> split_at(std::string_view text, char separator) {
  std::vector<std::string_view> fields;
  for (size_t start = 0; start <= text.size(); start += fields.back().size() + 1) {
    fields.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return fields;
}

Words split_words(std::string_view text) {
  return split_tokens(text, [](std::string_view rest) {
    size_t size = 1;
    while (size < rest.size() && blank_size(rest.substr(size)) == 0) {
      ++size;
    }
    return size;
  });
}

Words split_characters(std::string_view text) {
  return split_tokens(
      text, [](std::string_view rest) { return std::max<size_t>(utf8_bytes(rest, 1), 1); });
}

std::string take_whole_characters(std::string& bytes, bool has_ended) {
  constexpr size_t kLongestCharacter = 4;
  std::string text;
  std::string_view rest = bytes;
  while (true) {
    const size_t valid = utf8_bytes(rest, rest.size());
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty() || (!has_ended && rest.size() < kLongestCharacter)) {
      break;
    }
    text += "\uFFFD";
    rest.remove_prefix(1);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

std::string as_one_line(std::string bytes) {
  std::string text = take_whole_characters(bytes, /*has_ended=*/true);
  std::ranges::replace_if(text, [](unsigned char byte) { return std::iscntrl(byte) != 0; }, ' ');
  return text.erase(text.find_last_not_of(' ') + 1).erase(0, text.find_first_not_of(' '));
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return lower;
}

}  // namespace examples

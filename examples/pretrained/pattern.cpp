#include "pretrained/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <stdexcept>

namespace examples {
namespace {

[[noreturn]] void throw_cause(int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  throw std::invalid_argument(message.data());
}

/// PCRE2's \s also takes U+180E, which Unicode and the tokenizers package do not.
std::string with_unicode_spaces(const std::string& expression) {
  std::string result;
  for (size_t at = 0; at < expression.size();) {
    const std::string item = expression.substr(at, expression[at] == '\\' ? 2 : 1);
    result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
    at += item.size();
  }
  return result;
}

}  // namespace

Pattern::Pattern(const std::string& expression) {
  const std::string source = with_unicode_spaces(expression);
  int error = 0;
  PCRE2_SIZE place = 0;
  code_.reset(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &place, nullptr),
      pcre2_code_free);
  if (!code_) {
    throw_cause(error);
  }
}

void Pattern::split(std::string_view text, std::vector<std::string>& pieces) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create_from_pattern(code_.get(), nullptr), pcre2_match_data_free);
  for (size_t start = 0; start < text.size();) {
    // The first search checks the whole text.
    const int status =
        pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), start,
                    PCRE2_NOTEMPTY | (start > 0 ? PCRE2_NO_UTF_CHECK : 0), match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) {
      pieces.emplace_back(text.substr(start));
      return;
    }
    if (status < 0) {
      throw_cause(status);
    }
    const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match.get());
    if (found[0] > start) {
      pieces.emplace_back(text.substr(start, found[0] - start));
    }
    pieces.emplace_back(text.substr(found[0], found[1] - found[0]));
    start = found[1];
  }
}

}  // namespace examples

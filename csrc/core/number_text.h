#pragma once

#include <cerrno>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <string>
#include <string_view>
#ifdef __APPLE__
#include <xlocale.h>
#endif

// Numbers in stored text, which reads the same in every locale.
namespace attnops::core {

/// Whether all of `text` is a number in the type's range.
template <class Integer>
bool read_number(std::string_view text, Integer& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

/// macOS has no std::from_chars for doubles before its release 26.
inline bool read_number(std::string_view text, double& number) {
  // strtod would also take these, and hexadecimal.
  if (text.empty() || text.starts_with('+') ||
      text.find_first_of("xX \t\n\v\f\r") != std::string_view::npos) {
    return false;
  }
  static const auto plain = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string word(text);
  char* end = nullptr;
  errno = 0;
  number = strtod_l(word.c_str(), &end, plain);
  // A subnormal number sets ERANGE too.
  const bool is_out_of_range = errno == ERANGE && (number == 0 || std::isinf(number));
  return end == word.c_str() + word.size() && !is_out_of_range;
}

}  // namespace attnops::core

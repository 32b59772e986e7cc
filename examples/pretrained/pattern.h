#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace examples {

/// A regular expression over UTF-8, in which classes such as \s and \p{L} follow Unicode.
class Pattern {
 public:
  /// Throws std::invalid_argument with the cause.
  explicit Pattern(const std::string& expression);

  /// Appends each match and each stretch between two, in order. The text must be UTF-8.
  void split(std::string_view text, std::vector<std::string>& pieces) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace examples

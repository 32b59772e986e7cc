#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct re_pattern_buffer;

namespace examples {

/// A regular expression over UTF-8, read by Oniguruma, as the tokenizers package reads it.
class Pattern {
 public:
  /// Throws std::invalid_argument with the cause.
  explicit Pattern(const std::string& expression);

  /// Appends each match and each stretch between two, in order. The text must be UTF-8.
  void split(std::string_view text, std::vector<std::string>& pieces) const;
  bool matches_start_of(std::string_view text) const;

 private:
  std::shared_ptr<re_pattern_buffer> code_;
};

}  // namespace examples

#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "models/settings.h"

struct re_pattern_buffer;

namespace attnops::models::detail {

/// What the tokenizers package counts as part of a word, to be put between square brackets.
constexpr std::string_view kWordCharacters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D})";

/// A regular expression over UTF-8, read by Oniguruma, as the tokenizers package reads it.
class Pattern {
 public:
  /// Throws std::invalid_argument with the cause.
  explicit Pattern(std::string_view expression, bool is_literal = false);
  /// A step's setting "pattern".
  static Pattern of_step(const Settings& step);

  /// Visits each match, which may be empty, and each stretch between two, in order.
  void split(std::string_view text,
             const std::function<void(std::string_view part, bool is_match)>& visit) const;
  bool matches_start_of(std::string_view text) const;

 private:
  std::shared_ptr<re_pattern_buffer> code_;
};

}  // namespace attnops::models::detail

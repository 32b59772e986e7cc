#include "graph/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <stdexcept>

namespace examples::graph {

namespace {

/// Such as 1,744 or 1,0: one number in a spreadsheet's style, or several in ours.
bool may_be_one_number(const std::string& text, char mark) {
  const std::vector<std::string_view> parts = split_at(text, mark);
  const bool groups_thousands =
      parts[0].size() <= 3 && !parts[0].starts_with('0') &&
      std::all_of(parts.begin() + 1, parts.end(), [](auto part) { return part.size() == 3; });
  const bool has_decimal_comma = mark == ',' && parts.size() == 2 && !parts[1].empty() &&
                                 parts[1].find_first_not_of('0') == parts[1].npos;
  return parts.size() > 1 && !parts[0].empty() && (groups_thousands || has_decimal_comma) &&
         text.find_first_not_of(std::string("0123456789") + mark) == text.npos;
}

std::string with_blanks_for(std::string_view marks, std::string_view line) {
  std::string text(line);
  std::ranges::replace_if(text, [&](char mark) { return marks.find(mark) != marks.npos; }, ' ');
  return text;
}

}  // namespace

Words split_fields(std::string_view line) {
  // Where other marks separate a line's fields, a comma may belong to a number.
  const std::string spaced = with_blanks_for("\t;\"", line);
  const size_t first = spaced.find_first_not_of(' ');
  if (first != spaced.npos && spaced.find(' ', first) < spaced.find_last_not_of(' ')) {
    for (const std::string_view part : split_at(spaced, ' ')) {
      if (may_be_one_number(std::string(part.substr(0, part.find('.'))), ',')) {
        throw std::invalid_argument(fmt::format(
            "\"{}\" could be one number or several: leave out its comma, or write a space", part));
      }
    }
  }
  return split_words(with_blanks_for(",", spaced));
}

int64_t read_number(const std::string& field, std::string_view meaning, int64_t low, int64_t high) {
  const auto read = [&](auto& value) {
    const auto [end, fault] = std::from_chars(field.data(), field.data() + field.size(), value);
    return fault == std::errc() && end == field.data() + field.size();
  };
  int64_t number = 0;
  if (!read(number)) {
    // As pandas and NumPy write whole numbers. 1.000 is a thousand in some countries.
    double real = 0;
    if (!read(real) || std::trunc(real) != real || std::abs(real) > 0x1p53 ||
        may_be_one_number(field, '.')) {
      throw std::invalid_argument(fmt::format(
          "{} must be a whole number, with no mark for thousands, got \"{}\"", meaning, field));
    }
    number = static_cast<int64_t>(real);
  }
  if (number < low || number > high) {
    throw std::invalid_argument(
        fmt::format("{} must be from {} to {}, got {}", meaning, low, high, number));
  }
  return number;
}

int64_t renumber(std::vector<int64_t>& values) {
  std::vector<int64_t> distinct = values;
  std::ranges::sort(distinct);
  distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
  for (int64_t& value : values) {
    value = std::ranges::lower_bound(distinct, value) - distinct.begin();
  }
  return std::ssize(distinct);
}

}  // namespace examples::graph

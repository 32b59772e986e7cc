#include "graph/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

namespace examples::graph {

Words split_fields(std::string_view line) {
  std::string text(line);
  std::ranges::replace_if(
      text, [](char mark) { return mark == ',' || mark == ';' || mark == '"'; }, ' ');
  return split_words(text);
}

int64_t read_number(const std::string& field, std::string_view meaning, int64_t low, int64_t high) {
  int64_t number = 0;
  const auto [end, fault] = std::from_chars(field.data(), field.data() + field.size(), number);
  if (fault != std::errc() || end != field.data() + field.size()) {
    throw std::invalid_argument(
        fmt::format("{} must be a whole number, got \"{}\"", meaning, field));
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

#include "classifier/digits.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

#include "common/text.h"

namespace examples::classifier {
namespace {

/// 5, 5.0 or 5e0, in quotes or not.
float whole_number(std::string_view field, const char* meaning, float highest) {
  if (field.size() >= 2 && field.front() == '"' && field.back() == '"') {
    field = field.substr(1, field.size() - 2);
  }
  float value = 0;
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
  if (error != std::errc() || end != field.data() + field.size() ||
      !(value >= 0 && value <= highest) || value != static_cast<float>(static_cast<int>(value))) {
    throw std::invalid_argument(
        fmt::format("{} must be a whole number from 0 to {}, got \"{}\"", meaning, highest, field));
  }
  return value;
}

}  // namespace

std::vector<Digit> read_digits(std::string_view text, const std::string& file_name) {
  std::vector<Digit> digits;
  for_each_line(text, file_name, [&](std::string_view line) {
    std::string spaced(line);
    std::ranges::replace_if(spaced, [](char byte) { return byte == ',' || byte == ';'; }, ' ');
    const Words fields = split_words(spaced);
    if (fields.empty()) {
      return;
    }
    Digit& digit = digits.emplace_back();
    if (fields.size() != digit.pixels.size() + 1) {
      throw std::invalid_argument(fmt::format("expected {} pixels and a label, got {} field(s)",
                                              digit.pixels.size(), fields.size()));
    }
    for (size_t index = 0; index < digit.pixels.size(); ++index) {
      digit.pixels[index] = whole_number(fields[index], "a pixel", kFullInk);
    }
    digit.label = static_cast<int64_t>(whole_number(fields.back(), "the label", kClasses - 1));
  });
  return digits;
}

}  // namespace examples::classifier

#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>
#include <type_traits>

#include "core/number_text.h"
#include "nn/option_names.h"

// How a description spells one value. The spellings are part of the stored format.
namespace attnops::archive {

/// "none" is one of the kinds of positions.
constexpr const char* kUnset = "unset";

constexpr int count_of(nn::AbsolutePositions /*kind*/) {
  return 3;
}
constexpr int count_of(nn::RelativePositions /*kind*/) {
  return 5;
}
constexpr int count_of(nn::Normalization /*kind*/) {
  return 2;
}
constexpr int count_of(nn::Activation /*kind*/) {
  return 4;
}

/// A double gets the fewest digits that read back exactly.
template <typename Value>
std::string field_text(const Value& value) {
  if constexpr (requires { value.has_value(); }) {
    return value ? field_text(*value) : kUnset;
  } else if constexpr (std::is_enum_v<Value>) {
    return nn::detail::name_of(value);
  } else {
    return fmt::format("{}", value);
  }
}

/// Whether `text` is a value of that type.
template <typename Value>
bool read_field(const std::string& text, Value& value) {
  if constexpr (requires { value.has_value(); }) {
    value.reset();
    return text == kUnset || read_field(text, value.emplace());
  } else if constexpr (std::is_enum_v<Value>) {
    for (int index = 0; index < count_of(Value()); ++index) {
      value = static_cast<Value>(index);
      if (text == field_text(value)) {
        return true;
      }
    }
    return false;
  } else if constexpr (std::is_same_v<Value, std::string>) {
    value = text;
    return true;
  } else if constexpr (std::is_same_v<Value, bool>) {
    value = text == "true";
    return value || text == "false";
  } else {
    return core::read_number(text, value);
  }
}

}  // namespace attnops::archive

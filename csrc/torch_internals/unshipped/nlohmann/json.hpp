#pragma once

#include <string>

// LibTorch's functorch headers include this one, which LibTorch does not ship. They use it only to
// serialise a transform, which we never do. These declarations let them parse, and have no code.
namespace nlohmann {

struct json {  // NOLINT(readability-identifier-naming)
  json();
  template <class Value>
  explicit json(const Value&);

  static json parse(const std::string&);
  std::string dump() const;
  template <class Value>
  Value get() const;
};

}  // namespace nlohmann

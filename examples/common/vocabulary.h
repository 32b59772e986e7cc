#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/text.h"

namespace examples {

using Tokens = std::vector<int64_t>;

/// Starts every input of a decoder, and ends every output.
constexpr int64_t kBoundary = 0;
constexpr int64_t kUnknown = 1;

/// Numbers words in the order that they are added, after the two tokens above.
class Vocabulary {
 public:
  Vocabulary() = default;
  /// From what words() returned.
  explicit Vocabulary(const Words& all_words);

  int64_t add(const std::string& word);
  int64_t find(const std::string& word) const;
  Tokens encode(const Words& text) const;
  /// Stops at kBoundary.
  Words decode(const Tokens& tokens) const;

  int64_t size() const { return std::ssize(words_); }
  const Words& words() const { return words_; }

 private:
  Words words_{"<end>", "<unknown>"};
  std::unordered_map<std::string, int64_t> tokens_;
};

}  // namespace examples

#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "models/settings.h"

namespace attnops::models::detail {

/// A stretch of text that no token crosses. It is UTF-8, and not empty.
struct Word {
  std::string text;
  bool starts_input;
};
using Words = std::vector<Word>;
/// Appends the parts of a word.
using PreTokenizer = std::function<void(const Word&, Words&)>;

/// Appends the steps of a tokenizer.json's "pre_tokenizer".
void read_pre_tokenizers(const Settings& step, bool has_normalizer,
                         std::vector<PreTokenizer>& steps);

PreTokenizer split_at_matches(std::string_view expression);
PreTokenizer split_at_spaces();
PreTokenizer split_as_bert();
PreTokenizer byte_level(bool adds_space, bool splits);

constexpr std::string_view kSpaceMark = "▁";
/// Which words get a mark of a space before them, if they have none.
enum class Prepend : uint8_t { kNever, kFirst, kAlways };
Prepend read_prepend(const Settings& metaspace);
std::string read_space_mark(const Settings& metaspace);
PreTokenizer mark_spaces(std::string_view mark, Prepend prepend, bool splits);

}  // namespace attnops::models::detail

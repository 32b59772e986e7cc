#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/text.h"

namespace examples::tagger {

struct Sentence {
  Words words;
  Words tags;

  bool operator==(const Sentence&) const = default;
};

/// Each word (column 2) and its universal tag (column 4). Ranges such as 3-4 and empty nodes such
/// as 8.1 are not words.
std::vector<Sentence> read_conllu(std::string_view text, const std::string& file_name);

}  // namespace examples::tagger

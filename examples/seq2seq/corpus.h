#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/text.h"

namespace examples::seq2seq {

struct Entry {
  Words source;
  /// At least one, in the order of the file. A repeated pair is trained on as often as it occurs.
  std::vector<Words> targets;

  bool operator==(const Entry&) const = default;
};

/// Each source once, in the order of the file.
using Corpus = std::vector<Entry>;

/// Reads lines of a source, a tab and a target, with tokens split by spaces.
Corpus read_pairs(std::string_view text, const std::string& file_name);

/// Reads lines such as "read(2) R IY1 D # comment", in the format of the CMU Pronouncing
/// Dictionary. A source is a word's letters in lower case, and a target is phonemes without stress.
Corpus read_dictionary(std::string_view text, const std::string& file_name);

/// Moves every 20th entry into the result, so that none of its targets is trained on.
Corpus hold_out(Corpus& corpus);

}  // namespace examples::seq2seq

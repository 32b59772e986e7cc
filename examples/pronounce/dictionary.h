#pragma once

#include <istream>
#include <string>
#include <vector>

namespace pronounce {

/// Phonemes without stress, such as {"R", "IY", "D"}.
using Pronunciation = std::vector<std::string>;

struct Entry {
  /// In lower case.
  std::string word;
  /// At least one, all different, in the order of the file.
  std::vector<Pronunciation> pronunciations;
};

/// Reads lines such as "read(2) R IY1 D # comment", in the format of the CMU Pronouncing
/// Dictionary, into one entry a word. A malformed line throws a std::runtime_error that starts with
/// "<file_name>:<line number>: ".
std::vector<Entry> read_dictionary(std::istream& text, const std::string& file_name);

}  // namespace pronounce

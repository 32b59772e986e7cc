#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "pronounce/dictionary.h"

namespace pronounce {

using Tokens = std::vector<int64_t>;

/// The token that starts every input of the decoder, and ends every output.
constexpr int64_t kBoundary = 0;

/// Numbers a dictionary's letters and phonemes. Phonemes count from 1, after kBoundary.
class Vocabulary {
 public:
  explicit Vocabulary(const std::vector<Entry>& entries);

  int64_t num_letters() const { return std::ssize(letter_tokens_); }
  int64_t num_phoneme_tokens() const { return std::ssize(phonemes_); }

  Tokens encode_word(const std::string& word) const;
  Tokens encode_phonemes(const Pronunciation& phonemes) const;
  Pronunciation decode_phonemes(const Tokens& tokens) const;

 private:
  std::map<char, int64_t> letter_tokens_;
  std::map<std::string, int64_t> phoneme_tokens_;
  std::vector<std::string> phonemes_{"<boundary>"};
};

}  // namespace pronounce

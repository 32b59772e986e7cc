#include "pronounce/vocabulary.h"

namespace pronounce {

Vocabulary::Vocabulary(const std::vector<Entry>& entries) {
  for (const Entry& entry : entries) {
    for (const char letter : entry.word) {
      letter_tokens_.try_emplace(letter, num_letters());
    }
    for (const Pronunciation& pronunciation : entry.pronunciations) {
      for (const std::string& phoneme : pronunciation) {
        if (phoneme_tokens_.try_emplace(phoneme, num_phoneme_tokens()).second) {
          phonemes_.push_back(phoneme);
        }
      }
    }
  }
}

Tokens Vocabulary::encode_word(const std::string& word) const {
  Tokens tokens;
  for (const char letter : word) {
    tokens.push_back(letter_tokens_.at(letter));
  }
  return tokens;
}

Tokens Vocabulary::encode_phonemes(const Pronunciation& phonemes) const {
  Tokens tokens;
  for (const std::string& phoneme : phonemes) {
    tokens.push_back(phoneme_tokens_.at(phoneme));
  }
  return tokens;
}

Pronunciation Vocabulary::decode_phonemes(const Tokens& tokens) const {
  Pronunciation phonemes;
  for (const int64_t token : tokens) {
    phonemes.push_back(phonemes_.at(token));
  }
  return phonemes;
}

}  // namespace pronounce

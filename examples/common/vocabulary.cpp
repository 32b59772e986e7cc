#include "common/vocabulary.h"

namespace examples {

Vocabulary::Vocabulary(const Words& all_words) {
  for (size_t token = words_.size(); token < all_words.size(); ++token) {
    add(all_words[token]);
  }
}

int64_t Vocabulary::add(const std::string& word) {
  const auto [entry, is_new] = tokens_.try_emplace(word, size());
  if (is_new) {
    words_.push_back(word);
  }
  return entry->second;
}

int64_t Vocabulary::find(const std::string& word) const {
  const auto entry = tokens_.find(word);
  return entry == tokens_.end() ? kUnknown : entry->second;
}

Tokens Vocabulary::encode(const Words& text) const {
  Tokens tokens;
  for (const std::string& word : text) {
    tokens.push_back(find(word));
  }
  return tokens;
}

Words Vocabulary::decode(const Tokens& tokens) const {
  Words text;
  for (size_t index = 0; index < tokens.size() && tokens[index] != kBoundary; ++index) {
    text.push_back(words_.at(tokens[index]));
  }
  return text;
}

}  // namespace examples

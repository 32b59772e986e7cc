#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "attnops/models/tokenizer.h"
#include "models/settings.h"
#include "models/tokenizers/vocabulary.h"

namespace attnops::models::detail {

/// What a tokenizer.json calls its "model": it turns one word into tokens.
class WordModel {
 public:
  WordModel() = default;
  WordModel(const WordModel&) = delete;
  WordModel& operator=(const WordModel&) = delete;
  virtual ~WordModel() = default;

  /// Appends the tokens of a word, which is UTF-8.
  virtual void encode(std::string_view word, Tokens& tokens) const = 0;
  const Vocabulary& vocabulary() const { return vocabulary_; }

 protected:
  Vocabulary vocabulary_;
};

// The options are apart from the file, since a class of transformers keeps only the vocabulary.

struct BytePairOptions {
  /// Without it, a character that has no token is dropped.
  std::optional<std::string> unknown = std::nullopt;
  bool fuses_unknowns = false;
  bool falls_back_to_bytes = false;
  bool takes_whole_words = false;
};
std::unique_ptr<WordModel> read_byte_pairs(const Settings& model, const BytePairOptions& options);

struct WordPieceOptions {
  std::string unknown;
  std::string continuation = "##";
  int64_t most_characters = 100;
};
std::unique_ptr<WordModel> read_word_pieces(const Settings& model, const WordPieceOptions& options);

struct UnigramOptions {
  std::optional<int64_t> unknown;
  bool falls_back_to_bytes = false;
};
std::unique_ptr<WordModel> read_unigram(const Settings& model, const UnigramOptions& options);

/// A spiece.model, which also normalizes and splits, so its word is a whole stretch of text.
std::unique_ptr<WordModel> read_sentence_pieces(const std::string& path, const std::string& bytes,
                                                std::optional<int64_t> vocab_size);

}  // namespace attnops::models::detail

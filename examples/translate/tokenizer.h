#pragma once

#include <sentencepiece_processor.h>

#include <cstdint>
#include <string>

#include "common/text.h"
#include "common/vocabulary.h"

namespace examples::translate {

/// Between text, SentencePiece's pieces, and their tokens.
class Tokenizer {
 public:
  explicit Tokenizer(const std::string& path);

  /// More than kMaxTokens pieces throws std::invalid_argument.
  Words split(const std::string& text) const;
  std::string join(const Words& pieces) const;
  Tokens encode(const Words& pieces) const;
  /// T5 has spare tokens past SentencePiece's, which become the unknown piece.
  std::string piece_of(int64_t token) const;

 private:
  sentencepiece::SentencePieceProcessor processor_;
};

}  // namespace examples::translate

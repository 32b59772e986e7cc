#pragma once

#include <sentencepiece_processor.h>

#include <cstdint>
#include <map>
#include <string>

#include "common/text.h"
#include "common/vocabulary.h"
#include "pretrained/added_tokens.h"

namespace examples::translate {

/// Between text, SentencePiece's pieces, and their tokens. As in transformers, "</s>", "<pad>",
/// "<unk>", the sentinels "<extra_id_0>" to "<extra_id_99>" and any added token are one piece each.
class Tokenizer {
 public:
  /// Reads the folder's spiece.model and its added tokens, for a model with that many tokens.
  Tokenizer(const std::string& folder, int64_t vocab_size);

  /// The last piece is "</s>". More than kMaxTokens pieces throws std::invalid_argument.
  Words split(const std::string& text) const;
  std::string join(const Words& pieces) const;
  Tokens encode(const Words& pieces) const;
  /// T5 has spare tokens past the sentinels, which become the unknown piece.
  std::string piece_of(int64_t token) const;

 private:
  sentencepiece::SentencePieceProcessor processor_;
  AddedTokens added_;
  std::map<int64_t, std::string> added_pieces_;
};

}  // namespace examples::translate

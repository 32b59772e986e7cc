#include "translate/tokenizer.h"

#include <fmt/format.h>

#include <stdexcept>

namespace examples::translate {

Tokenizer::Tokenizer(const std::string& path) {
  if (const auto status = processor_.Load(path); !status.ok()) {
    throw std::runtime_error(fmt::format("cannot read {}: {}", path, status.ToString()));
  }
}

Words Tokenizer::split(const std::string& text) const {
  Words pieces = processor_.EncodeAsPieces(text);
  if (pieces.size() > kMaxTokens) {
    throw std::invalid_argument(
        fmt::format("a line must have at most {} tokens, got {}", kMaxTokens, pieces.size()));
  }
  return pieces;
}

std::string Tokenizer::join(const Words& pieces) const {
  return processor_.DecodePieces(pieces);
}

Tokens Tokenizer::encode(const Words& pieces) const {
  Tokens tokens;
  for (const std::string& piece : pieces) {
    tokens.push_back(processor_.PieceToId(piece));
  }
  return tokens;
}

std::string Tokenizer::piece_of(int64_t token) const {
  return processor_.IdToPiece(token < processor_.GetPieceSize() ? static_cast<int>(token)
                                                                : processor_.unk_id());
}

}  // namespace examples::translate

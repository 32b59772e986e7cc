#include <fmt/format.h>

#include "models/tokenizers/unicode.h"
#include "models/tokenizers/word_model.h"

namespace attnops::models::detail {
namespace {

class WordPieces final : public WordModel {
 public:
  WordPieces(const Settings& model, const WordPieceOptions& options) : options_(options) {
    vocabulary_.read(model);
    unknown_ = vocabulary_.find(options.unknown).value_or(-1);
    if (unknown_ < 0) {
      model.refuse("vocab", fmt::format("hold the unk_token {}", options.unknown));
    }
  }

  void encode(std::string_view word, Tokens& tokens) const override {
    int64_t characters = 0;
    for_each_character(word, [&](char32_t, std::string_view) { ++characters; });
    const size_t size_before = tokens.size();
    if (characters > options_.most_characters || !append_pieces(word, tokens)) {
      tokens.resize(size_before);
      tokens.push_back(unknown_);
    }
  }

 private:
  /// Takes the longest piece again and again. Returns whether that reaches the end.
  bool append_pieces(std::string_view word, Tokens& tokens) const {
    for (std::string_view prefix; !word.empty(); prefix = options_.continuation) {
      // A piece that is cut inside a character is in no vocabulary.
      std::string piece = std::string(prefix).append(word.substr(0, vocabulary_.longest_piece()));
      for (;; piece.pop_back()) {
        if (piece.size() == prefix.size()) {
          return false;
        }
        if (const auto token = vocabulary_.find(piece)) {
          tokens.push_back(*token);
          break;
        }
      }
      word.remove_prefix(piece.size() - prefix.size());
    }
    return true;
  }

  WordPieceOptions options_;
  int64_t unknown_;
};

}  // namespace

std::unique_ptr<WordModel> read_word_pieces(const Settings& model,
                                            const WordPieceOptions& options) {
  return std::make_unique<WordPieces>(model, options);
}

}  // namespace attnops::models::detail

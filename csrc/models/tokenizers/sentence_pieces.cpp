#include <fmt/format.h>
#include <sentencepiece_processor.h>

#include <stdexcept>

#include "models/tokenizers/unicode.h"
#include "models/tokenizers/word_model.h"

namespace attnops::models::detail {
namespace {

/// A model is a run of fields, each a tag, a size in base 128 and that many bytes. SentencePiece
/// accepts one that is cut between two of them. The normalizer's comes after the pieces.
bool reaches_normalizer(std::string_view model) {
  constexpr char kNormalizerTag = 0x1A;
  for (size_t at = 0; at < model.size();) {
    if (model[at++] == kNormalizerTag) {
      return true;
    }
    size_t size = 0;
    for (int shift = 0; at < model.size() && shift < 32; shift += 7) {
      const auto byte = static_cast<unsigned char>(model[at++]);
      size |= size_t{byte & 0x7FU} << shift;
      if (byte < 0x80) {
        break;
      }
    }
    at += size;
  }
  return false;
}

class SentencePieces final : public WordModel {
 public:
  SentencePieces(const std::string& path, const std::string& bytes,
                 std::optional<int64_t> vocab_size) {
    const auto require = [&](bool condition, const std::string& fault) {
      if (!condition) {
        throw std::runtime_error(fmt::format("cannot read {}: {}", path, fault));
      }
    };
    const auto status = processor_.LoadFromSerializedProto(bytes);
    require(status.ok(), status.ToString());
    require(reaches_normalizer(bytes), fmt::format("it is cut short, at {} bytes", bytes.size()));
    const int count = processor_.GetPieceSize();
    const int64_t most = vocab_size.value_or(count);
    require(count <= most,
            fmt::format("it must have at most the model's {} tokens, got {}", most, count));
    vocabulary_.reserve(count);
    for (int token = 0; token < count; ++token) {
      const std::string& piece = processor_.IdToPiece(token);
      if (valid_size(piece) < piece.size()) {
        require(false, fmt::format("its pieces must be UTF-8, unlike that of the token {}", token));
      }
      vocabulary_.add(piece, token);
    }
  }

  void encode(std::string_view word, Tokens& tokens) const override {
    const std::vector<int> more = processor_.EncodeAsIds(std::string(word));
    tokens.insert(tokens.end(), more.begin(), more.end());
  }

 private:
  sentencepiece::SentencePieceProcessor processor_;
};

}  // namespace

std::unique_ptr<WordModel> read_sentence_pieces(const std::string& path, const std::string& bytes,
                                                std::optional<int64_t> vocab_size) {
  return std::make_unique<SentencePieces>(path, bytes, vocab_size);
}

}  // namespace attnops::models::detail

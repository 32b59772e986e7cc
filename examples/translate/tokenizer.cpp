#include "translate/tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <stdexcept>

namespace examples::translate {
namespace {

constexpr int kSentinels = 100;

/// A model is a run of fields, each a tag, a size in base 128 and that many bytes. SentencePiece
/// accepts one that is cut between two of them. The normalizer's comes after the pieces.
bool has_normalizer(std::string_view model) {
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

}  // namespace

Tokenizer::Tokenizer(const std::string& folder, int64_t vocab_size) {
  const std::string path = folder + "/spiece.model";
  const auto require = [&](bool condition, const std::string& fault) {
    if (!condition) {
      throw std::runtime_error(fmt::format("cannot read {}: {}", path, fault));
    }
  };
  require(std::filesystem::exists(path),
          "there is no such file, and transformers 5 does not save it. Copy it from the model that "
          "this one was trained from, as in: hf download google-t5/t5-small spiece.model "
          "--local-dir FOLDER");
  const std::string model = read_file(path);
  const auto status = processor_.LoadFromSerializedProto(model);
  require(status.ok(), status.ToString());
  require(has_normalizer(model), fmt::format("it is cut short, at {} bytes", model.size()));
  const int pieces = processor_.GetPieceSize();
  require(pieces <= vocab_size,
          fmt::format("it must have at most the model's {} tokens, got {}", vocab_size, pieces));
  for (int number = kSentinels - 1; pieces + kSentinels <= vocab_size && number >= 0; --number) {
    sentinels_.push_back(fmt::format("<extra_id_{}>", number));
  }
}

Words Tokenizer::split(const std::string& text) const {
  Words pieces;
  size_t start = 0;
  const auto add_text_before = [&](size_t end) {
    const Words more = processor_.EncodeAsPieces(text.substr(start, end - start));
    pieces.insert(pieces.end(), more.begin(), more.end());
  };
  for (size_t at = 0; (at = text.find('<', at)) != std::string::npos; ++at) {
    constexpr size_t kLongestMarker = std::string_view("<extra_id_99>").size();
    std::string marker = text.substr(at, kLongestMarker);
    marker.resize(marker.find('>') + 1);
    if (marker == "</s>" || marker == "<pad>" || marker == "<unk>" ||
        std::ranges::count(sentinels_, marker) > 0) {
      add_text_before(at);
      pieces.push_back(marker);
      start = at + marker.size();
    }
  }
  add_text_before(text.size());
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
    const auto sentinel = std::ranges::find(sentinels_, piece);
    tokens.push_back(sentinel == sentinels_.end()
                         ? processor_.PieceToId(piece)
                         : processor_.GetPieceSize() + (sentinel - sentinels_.begin()));
  }
  return tokens;
}

std::string Tokenizer::piece_of(int64_t token) const {
  const int64_t past = token - processor_.GetPieceSize();
  if (past >= 0 && past < std::ssize(sentinels_)) {
    return sentinels_[past];
  }
  return processor_.IdToPiece(past < 0 ? static_cast<int>(token) : processor_.unk_id());
}

}  // namespace examples::translate

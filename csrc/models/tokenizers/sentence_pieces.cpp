#include "translate/tokenizer.h"

#include <fmt/format.h>

#include <filesystem>
#include <stdexcept>

#include "pretrained/settings.h"

namespace examples::translate {
namespace {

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

Tokenizer::Tokenizer(const std::string& folder, int64_t vocab_size) : added_(vocab_size) {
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
  for (const char* piece : {"</s>", "<pad>", "<unk>"}) {
    added_.add(piece, {processor_.PieceToId(piece)});
  }
  const Settings config = Settings::if_present(folder + "/tokenizer_config.json");
  const int64_t sentinels = config.has("extra_ids") ? config.count("extra_ids") : 100;
  for (int64_t number = 0; number < sentinels; ++number) {
    added_.add(fmt::format("<extra_id_{}>", number), {pieces + sentinels - 1 - number});
  }
  added_.read(Settings::if_present(folder + "/tokenizer.json"), folder, /*ignores_spaces=*/true);
  for (const auto& [piece, token] : added_.by_text()) {
    added_pieces_[token.id] = piece;
  }
}

Words Tokenizer::split(const std::string& text) const {
  Words pieces;
  added_.split(
      text, [](const AddedTokens::Token&) { return true; },
      [&](std::string_view plain) {
        const Words more = processor_.EncodeAsPieces(std::string(plain));
        pieces.insert(pieces.end(), more.begin(), more.end());
      },
      [&](std::string_view piece, int64_t) { pieces.emplace_back(piece); });
  if (pieces.size() > kMaxTokens) {
    throw std::invalid_argument(
        fmt::format("a line must have at most {} tokens, got {}", kMaxTokens, pieces.size()));
  }
  pieces.emplace_back("</s>");
  return pieces;
}

std::string Tokenizer::join(const Words& pieces) const {
  return processor_.DecodePieces(pieces);
}

Tokens Tokenizer::encode(const Words& pieces) const {
  Tokens tokens;
  for (const std::string& piece : pieces) {
    tokens.push_back(added_.find(piece).value_or(processor_.PieceToId(piece)));
  }
  return tokens;
}

std::string Tokenizer::piece_of(int64_t token) const {
  if (const auto found = added_pieces_.find(token); found != added_pieces_.end()) {
    return found->second;
  }
  return processor_.IdToPiece(token < processor_.GetPieceSize() ? static_cast<int>(token)
                                                                : processor_.unk_id());
}

}  // namespace examples::translate

#include "translate/tokenizer.h"

#include <fmt/format.h>

#include <charconv>
#include <filesystem>
#include <stdexcept>

#include "pretrained/settings.h"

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
  for (const char* piece : {"</s>", "<pad>", "<unk>"}) {
    added_.add(piece, {processor_.PieceToId(piece)});
  }
  for (int number = 0; pieces + kSentinels <= vocab_size && number < kSentinels; ++number) {
    add(fmt::format("<extra_id_{}>", number), pieces + kSentinels - 1 - number);
  }
  read_added_tokens(folder, vocab_size);
}

void Tokenizer::add(const std::string& piece, int64_t token) {
  added_.add(piece, {token});
  added_pieces_[token] = piece;
}

/// Each release of transformers has written them to some of these three files.
void Tokenizer::read_added_tokens(const std::string& folder, int64_t vocab_size) {
  const Settings oldest = Settings::if_present(folder + "/added_tokens.json");
  for (const std::string& piece : oldest.names()) {
    add(piece, oldest.index(piece, vocab_size));
  }
  // SentencePiece drops the spaces beside a token, whether or not that strips them.
  const auto add_entry = [&](const Settings& entry, int64_t token) {
    if (!added_.find(entry.text("content"))) {
      entry.allow_only("single_word", {"false"});
    }
    add(entry.text("content"), token);
  };
  const Settings by_token =
      Settings::if_present(folder + "/tokenizer_config.json").child("added_tokens_decoder");
  for (const std::string& name : by_token.names()) {
    int64_t token = -1;
    std::from_chars(name.data(), name.data() + name.size(), token);
    if (token < 0 || token >= vocab_size) {
      by_token.refuse(name, fmt::format("be named by a token from 0 to {}", vocab_size - 1));
    }
    add_entry(by_token.child(name), token);
  }
  for (const Settings& entry :
       Settings::if_present(folder + "/tokenizer.json").children("added_tokens")) {
    add_entry(entry, entry.index("id", vocab_size));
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

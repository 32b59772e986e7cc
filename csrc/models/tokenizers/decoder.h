#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "models/settings.h"

namespace attnops::models::detail {

/// How pieces become text.
struct Decoding {
  enum class Kind : uint8_t { kSpaced, kJoined, kByteLevel, kMetaspace, kWordPiece };

  Kind kind = Kind::kSpaced;
  /// What stands for a space, or for kWordPiece what a piece has that continues a word.
  std::string mark = {};
  /// For kJoined: what the mark becomes, and whether <0x0A> is a byte.
  std::string replacement = " ";
  bool has_byte_pieces = false;
  /// For kMetaspace, those of the first piece, and for kJoined, the text's first character.
  bool drops_first_space = false;
  /// Whether spaces go before punctuation and English endings: in each piece, and in the text.
  bool tidies_pieces = false;
  bool tidies_text = false;

  /// The byte that a piece such as <0x0A> stands for.
  std::optional<char> byte_of(std::string_view piece) const;
  std::string bytes_of(std::string_view piece, bool is_first) const;
};

/// Reads a tokenizer.json's "decoder".
Decoding read_decoding(const Settings& step);

/// Takes pieces one by one, and gives the text that no later piece can change.
class Decoder {
 public:
  /// `decoding` must outlive it.
  Decoder(const Decoding& decoding, bool starts_text)
      : decoding_(&decoding), is_first_piece_(starts_text), is_empty_(starts_text) {}

  std::string add(std::string_view piece);
  std::string finish();

  static constexpr size_t kTidyRules = 10;

 private:
  std::string take_characters(bool is_last);
  std::string take_byte_run();
  std::string polish(std::string text, bool is_last);

  const Decoding* decoding_;
  bool is_first_piece_, is_empty_;
  std::string bytes_;                         // that are no characters yet
  std::array<std::string, kTidyRules> held_;  // by each rule, as a match may have begun
};

}  // namespace attnops::models::detail

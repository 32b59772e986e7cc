#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "models/settings.h"

namespace attnops::models::detail {

/// The pieces of a model and their tokens, without the added ones.
class Vocabulary {
 public:
  /// Tokens are below this, so that a file cannot ask for a huge table.
  static constexpr int64_t kMostTokens = int64_t{1} << 24;

  /// Reads a model's "vocab" that maps pieces to tokens.
  void read(const Settings& model);
  void reserve(size_t count);
  /// Of two tokens with one piece, `find` gives the later.
  void add(const std::string& piece, int64_t token);

  std::optional<int64_t> find(std::string_view piece) const {
    const auto found = tokens_.find(piece);
    return found == tokens_.end() ? std::nullopt : std::optional(found->second);
  }
  /// Null for a token that has none.
  const std::string* piece_of(int64_t token) const;
  /// Appends a token such as <0x0A> for each byte, or nothing if one is missing.
  bool append_bytes(std::string_view bytes, std::vector<int64_t>& tokens) const;
  /// One past the last token.
  int64_t size() const { return std::ssize(pieces_); }
  size_t longest_piece() const { return longest_piece_; }

 private:
  struct Hash {
    using is_transparent = void;
    size_t operator()(std::string_view piece) const { return std::hash<std::string_view>()(piece); }
  };

  std::unordered_map<std::string, int64_t, Hash, std::equal_to<>> tokens_;
  std::vector<const std::string*> pieces_;  // the keys of tokens_, which never move
  size_t longest_piece_ = 0;
};

}  // namespace attnops::models::detail

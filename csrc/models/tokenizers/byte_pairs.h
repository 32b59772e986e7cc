#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/vocabulary.h"
#include "pretrained/added_tokens.h"
#include "pretrained/pattern.h"
#include "pretrained/settings.h"

namespace examples {

/// Byte-level BPE, as a tokenizer.json describes it. Its other steps are refused. Its truncation
/// and padding belong to the last call that was made with it, and are not read.
class BytePairs {
 public:
  /// For a model with that many tokens.
  BytePairs(const std::string& path, int64_t vocab_size);

  /// A whole input, with any tokens that the file puts around one. Added tokens, such as
  /// "<|endoftext|>", are one token each. Throws std::invalid_argument for a byte with no token.
  Tokens encode(std::string_view text) const;
  /// Appends the tokens of a part of an input. An added token that is not allowed is spelled out.
  void encode_part(std::string_view text, const AddedTokens::Filter& is_allowed,
                   Tokens& tokens) const;

  /// Part of a character, perhaps. Empty for a special token, and for a spare one.
  const std::string& bytes_of(int64_t token) const { return bytes_.at(token); }
  std::optional<int64_t> added_token(std::string_view text) const { return added_.find(text); }

 private:
  struct Splitter {
    std::optional<Pattern> pattern;
    bool adds_space = false;  // before each piece that has none
  };
  struct Merge {
    int64_t rank, token;
  };

  void read_model(const Settings& model);
  /// Returns whether the steps end by turning text into bytes.
  bool read_splitters(const Settings& step);
  void read_surroundings(const Settings& step);
  void encode_plain(std::string_view text, Tokens& tokens) const;
  void merge_pairs(const std::string& piece, Tokens& tokens) const;
  int64_t pair_of(int64_t left, int64_t right) const { return left * std::ssize(bytes_) + right; }

  std::vector<std::string> bytes_;
  std::unordered_map<std::string, int64_t> tokens_;  // by their bytes
  std::unordered_map<int64_t, Merge> merges_;        // by pair_of
  bool takes_whole_pieces_ = false;
  AddedTokens added_;
  std::vector<Splitter> splitters_;
  Tokens before_, after_;
};

}  // namespace examples

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "pretrained/settings.h"

namespace examples {

/// The texts that a tokenizer takes as one token each, before its model sees the rest.
class AddedTokens {
 public:
  struct Token {
    int64_t id;
    bool is_special = true;
    /// Such tokens are looked for second, in what the others leave.
    bool is_normalized = false;
  };
  using Filter = std::function<bool(const Token&)>;

  /// For a model with that many tokens. A tokenizer may know more, which no input may then hold.
  explicit AddedTokens(int64_t vocab_size) : vocab_size_(vocab_size) {}

  /// Adds those of a tokenizer.json, and of the files beside it in which releases of transformers
  /// have listed them. `ignores_spaces` says that the spaces beside a token never count.
  void read(const Settings& tokenizer, const std::string& folder, bool ignores_spaces);
  void add(const std::string& text, const Token& token);
  const std::map<std::string, Token, std::less<>>& by_text() const { return tokens_; }
  std::optional<int64_t> find(std::string_view text) const;

  /// Calls on_token for each added token that `is_allowed`, and on_plain for each stretch between
  /// them, in order. Of several that start at one place, the longest wins. Throws
  /// std::invalid_argument for one that the model lacks.
  void split(std::string_view text, const Filter& is_allowed,
             const std::function<void(std::string_view)>& on_plain,
             const std::function<void(std::string_view, int64_t)>& on_token) const;

 private:
  void split_once(std::string_view text, const Filter& is_allowed,
                  const std::function<void(std::string_view)>& on_plain,
                  const std::function<void(std::string_view, int64_t)>& on_token) const;

  int64_t vocab_size_;
  std::map<std::string, Token, std::less<>> tokens_;
  std::map<char, std::set<size_t, std::greater<>>> sizes_;  // by the first byte
};

}  // namespace examples

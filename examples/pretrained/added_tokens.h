#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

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

  void add(const std::string& text, const Token& token);
  std::optional<int64_t> find(std::string_view text) const;

  /// Calls on_token for each added token that `is_allowed`, and on_plain for each stretch between
  /// them, in order. Of several that start at one place, the longest wins.
  void split(std::string_view text, const Filter& is_allowed,
             const std::function<void(std::string_view)>& on_plain,
             const std::function<void(std::string_view, int64_t)>& on_token) const;

 private:
  void split_once(std::string_view text, const Filter& is_allowed,
                  const std::function<void(std::string_view)>& on_plain,
                  const std::function<void(std::string_view, int64_t)>& on_token) const;

  std::map<std::string, Token, std::less<>> tokens_;
  std::map<char, std::set<size_t, std::greater<>>> sizes_;  // by the first byte
};

}  // namespace examples

#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "models/tokenizers/normalizers.h"

namespace attnops::models::detail {

struct AddedToken {
  std::string text;
  int64_t id = -1;
  bool is_special = true;
  /// Such tokens are looked for second, in what the others leave, once that is normalized.
  bool is_normalized = false;
  bool takes_spaces_before = false;
  bool takes_spaces_after = false;
  bool must_be_whole_word = false;

  bool operator==(const AddedToken&) const = default;
};

/// The texts that a tokenizer takes as one token each, before its model sees the rest.
class AddedTokens {
 public:
  using Filter = std::function<bool(const AddedToken&)>;

  /// Replaces a token of the same text. No more may come after `index`.
  void add(const AddedToken& token);
  void index(const std::vector<Normalizer>& normalizers);

  /// These give null for none.
  const AddedToken* find(std::string_view text) const;
  const AddedToken* find(int64_t id) const;
  const std::map<std::string, AddedToken, std::less<>>& by_text() const { return tokens_; }
  /// One past the last token.
  int64_t end() const { return end_; }

  /// Calls on_token for each added token of one kind that `is_allowed`, and on_plain for each
  /// stretch between them, in order. Of several that start at one place, the longest wins.
  void split(std::string_view text, bool is_normalized, const Filter& is_allowed,
             const std::function<void(std::string_view)>& on_plain,
             const std::function<void(int64_t)>& on_token) const;

 private:
  struct Index {
    std::map<std::string, const AddedToken*, std::less<>> tokens;
    std::array<std::set<size_t, std::greater<>>, 256> sizes;  // by the first byte

    /// The longest that starts the text, and its size there.
    std::pair<const AddedToken*, size_t> match(std::string_view text) const;
  };

  std::map<std::string, AddedToken, std::less<>> tokens_;
  std::map<int64_t, const AddedToken*> by_id_;
  Index raw_, normalized_;
  int64_t end_ = 0;
};

}  // namespace attnops::models::detail

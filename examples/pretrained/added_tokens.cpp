#include "pretrained/added_tokens.h"

#include <algorithm>

namespace examples {

void AddedTokens::add(const std::string& text, const Token& token) {
  if (!text.empty()) {
    tokens_.insert_or_assign(text, token);
    sizes_[text[0]].insert(text.size());
  }
}

std::optional<int64_t> AddedTokens::find(std::string_view text) const {
  const auto found = tokens_.find(text);
  return found == tokens_.end() ? std::nullopt : std::optional(found->second.id);
}

void AddedTokens::split(std::string_view text, const Filter& is_allowed,
                        const std::function<void(std::string_view)>& on_plain,
                        const std::function<void(std::string_view, int64_t)>& on_token) const {
  const auto of_kind = [&](bool is_normalized) {
    return [&, is_normalized](const Token& token) {
      return token.is_normalized == is_normalized && is_allowed(token);
    };
  };
  split_once(
      text, of_kind(false),
      [&](std::string_view rest) { split_once(rest, of_kind(true), on_plain, on_token); },
      on_token);
}

void AddedTokens::split_once(std::string_view text, const Filter& is_allowed,
                             const std::function<void(std::string_view)>& on_plain,
                             const std::function<void(std::string_view, int64_t)>& on_token) const {
  size_t plain_start = 0;
  const auto end_plain_at = [&](size_t end) {
    if (end > plain_start) {
      on_plain(text.substr(plain_start, end - plain_start));
    }
  };
  for (size_t at = 0; at < text.size(); at = std::max(at + 1, plain_start)) {
    const auto sizes = sizes_.find(text[at]);
    if (sizes == sizes_.end()) {
      continue;
    }
    for (const size_t size : sizes->second) {
      const auto found = tokens_.find(text.substr(at, size));
      if (found != tokens_.end() && is_allowed(found->second)) {
        end_plain_at(at);
        on_token(found->first, found->second.id);
        plain_start = at + found->first.size();
        break;
      }
    }
  }
  end_plain_at(text.size());
}

}  // namespace examples

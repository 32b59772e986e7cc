#include "models/tokenizers/added_tokens.h"

#include <fmt/format.h>

#include <algorithm>

#include "models/tokenizers/pattern.h"

namespace attnops::models::detail {
namespace {

bool touches_word(std::string_view text, size_t start, size_t end) {
  static const Pattern kWord(fmt::format("[{}]", kWordCharacters));
  return (start > 0 && kWord.matches_start_of(text.substr(start_of_previous(text, start)))) ||
         kWord.matches_start_of(text.substr(end));
}

}  // namespace

void AddedTokens::add(const AddedToken& token) {
  if (!token.text.empty()) {
    tokens_.insert_or_assign(token.text, token);
    end_ = std::max(end_, token.id + 1);
  }
}

void AddedTokens::index(const std::vector<Normalizer>& normalizers) {
  for (const auto& [text, token] : tokens_) {
    by_id_[token.id] = &token;
  }
  for (const auto& [id, token] : by_id_) {
    Index& index = token->is_normalized ? normalized_ : raw_;
    const std::string text =
        token->is_normalized ? normalize(normalizers, token->text) : token->text;
    if (!text.empty()) {
      index.tokens.emplace(text, token);
      index.sizes[static_cast<unsigned char>(text[0])].insert(text.size());
    }
  }
}

const AddedToken* AddedTokens::find(std::string_view text) const {
  const auto found = tokens_.find(text);
  return found == tokens_.end() ? nullptr : &found->second;
}

const AddedToken* AddedTokens::find(int64_t id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

std::pair<const AddedToken*, size_t> AddedTokens::Index::match(std::string_view text) const {
  for (const size_t size : sizes[static_cast<unsigned char>(text[0])]) {
    if (const auto found = tokens.find(text.substr(0, size)); found != tokens.end()) {
      return {found->second, found->first.size()};
    }
  }
  return {nullptr, 1};
}

void AddedTokens::split(std::string_view text, bool is_normalized, const Filter& is_allowed,
                        const std::function<void(std::string_view)>& on_plain,
                        const std::function<void(int64_t)>& on_token) const {
  const Index& index = is_normalized ? normalized_ : raw_;
  size_t done = 0;
  size_t spaces_end = 0;  // of the last run that a token took, so that none is scanned twice
  for (size_t end = 0; end < text.size();) {
    const size_t start = end;
    const auto [token, size] = index.match(text.substr(start));
    end += size;
    if (token == nullptr || !is_allowed(*token) ||
        (token->must_be_whole_word && touches_word(text, start, end))) {
      continue;
    }
    std::string_view plain = text.substr(done, std::max(start, done) - done);
    if (token->takes_spaces_before) {
      plain = plain.substr(0, skip_spaces_back(plain, plain.size()));
    }
    if (!plain.empty()) {
      on_plain(plain);
    }
    on_token(token->id);
    done = end;
    if (token->takes_spaces_after) {
      done = spaces_end = skip_spaces(text, std::max(end, spaces_end));
    }
  }
  if (done < text.size()) {
    on_plain(text.substr(done));
  }
}

}  // namespace attnops::models::detail

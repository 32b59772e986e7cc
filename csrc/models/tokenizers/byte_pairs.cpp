#include "pretrained/byte_pairs.h"

#include <fmt/format.h>

#include <queue>
#include <stdexcept>

namespace examples {

Tokens BytePairs::encode(std::string_view text) const {
  Tokens tokens = before_;
  encode_part(text, [](const AddedTokens::Token&) { return true; }, tokens);
  tokens.insert(tokens.end(), after_.begin(), after_.end());
  return tokens;
}

void BytePairs::encode_part(std::string_view text, const AddedTokens::Filter& is_allowed,
                            Tokens& tokens) const {
  added_.split(
      text, is_allowed, [&](std::string_view plain) { encode_plain(plain, tokens); },
      [&](std::string_view, int64_t token) { tokens.push_back(token); });
}

void BytePairs::encode_plain(std::string_view text, Tokens& tokens) const {
  Words pieces{std::string(text)};
  for (const Splitter& splitter : splitters_) {
    Words finer;
    for (std::string& piece : pieces) {
      if (splitter.adds_space && !piece.starts_with(' ')) {
        piece.insert(0, 1, ' ');
      }
      if (const auto& pattern = splitter.pattern) {
        pattern->split(piece, finer);
      } else {
        finer.push_back(piece);
      }
    }
    pieces = std::move(finer);
  }
  for (const std::string& piece : pieces) {
    if (const auto whole = tokens_.find(piece); takes_whole_pieces_ && whole != tokens_.end()) {
      tokens.push_back(whole->second);
    } else {
      merge_pairs(piece, tokens);
    }
  }
}

/// Joins the neighbours of the lowest rank, leftmost first, until no merge applies.
void BytePairs::merge_pairs(const std::string& piece, Tokens& tokens) const {
  constexpr int64_t kJoined = -1;
  struct Symbol {
    int64_t token, previous, next;
  };
  const int64_t end = std::ssize(piece);
  std::vector<Symbol> symbols;
  for (int64_t at = 0; at < end; ++at) {
    const auto found = tokens_.find(piece.substr(at, 1));
    if (found == tokens_.end()) {
      throw std::invalid_argument(fmt::format("the model has no token for the byte {:#04x}",
                                              static_cast<unsigned char>(piece[at])));
    }
    symbols.push_back({found->second, at - 1, at + 1});
  }
  const auto merge_at = [&](int64_t at) -> const Merge* {
    if (at < 0 || symbols[at].token == kJoined || symbols[at].next == end) {
      return nullptr;
    }
    const auto found = merges_.find(pair_of(symbols[at].token, symbols[symbols[at].next].token));
    return found == merges_.end() ? nullptr : &found->second;
  };
  using RankAndPlace = std::pair<int64_t, int64_t>;
  std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> waiting;
  const auto offer = [&](int64_t at) {
    if (const Merge* merge = merge_at(at)) {
      waiting.emplace(merge->rank, at);
    }
  };
  for (int64_t at = 0; at < end; ++at) {
    offer(at);
  }
  while (!waiting.empty()) {
    const auto [rank, at] = waiting.top();
    waiting.pop();
    // An earlier merge may have changed either of the two.
    if (const Merge* merge = merge_at(at); merge != nullptr && merge->rank == rank) {
      Symbol& left = symbols[at];
      symbols[left.next].token = kJoined;
      left = {merge->token, left.previous, symbols[left.next].next};
      if (left.next != end) {
        symbols[left.next].previous = at;
      }
      offer(left.previous);
      offer(at);
    }
  }
  for (int64_t at = 0; at != end; at = symbols[at].next) {
    tokens.push_back(symbols[at].token);
  }
}

}  // namespace examples

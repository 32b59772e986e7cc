#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <queue>
#include <unordered_map>

#include "models/tokenizers/unicode.h"
#include "models/tokenizers/word_model.h"

namespace attnops::models::detail {
namespace {

class BytePairs final : public WordModel {
 public:
  BytePairs(const Settings& model, const BytePairOptions& options) : options_(options) {
    vocabulary_.read(model);
    if (options.unknown) {
      unknown_ = vocabulary_.find(*options.unknown);
    }
    read_merges(model);
  }

  void encode(std::string_view word, Tokens& tokens) const override {
    if (const auto whole = options_.takes_whole_words ? vocabulary_.find(word) : std::nullopt) {
      tokens.push_back(*whole);
    } else {
      merge_pairs(tokens_of_characters(word), tokens);
    }
  }

 private:
  struct Merge {
    int64_t rank, token;
  };

  static int64_t pair_of(int64_t left, int64_t right) {
    return left * Vocabulary::kMostTokens + right;
  }

  void read_merges(const Settings& model) {
    const nlohmann::json& merges = model.value("merges");
    if (!merges.is_array()) {
      model.refuse("merges", "be a list");
    }
    merges_.reserve(merges.size());
    int64_t rank = 0;
    std::string joined;
    for (const nlohmann::json& merge : merges) {
      const auto refuse = [&] {
        model.refuse("merges", fmt::format("join two tokens of vocab into a third, unlike {:.60}",
                                           merge.dump()));
      };
      const auto token_of = [&](std::string_view piece) {
        const int64_t token = vocabulary_.find(piece).value_or(-1);
        if (token < 0) {
          refuse();
        }
        return token;
      };
      // Older files write "a b", and newer ones ["a", "b"].
      std::string_view left;
      std::string_view right;
      if (merge.is_string()) {
        const std::string_view text = merge.get_ref<const std::string&>();
        left = text.substr(0, text.find(' '));
        right = text.substr(std::min(left.size() + 1, text.size()));
      } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() &&
                 merge[1].is_string()) {
        left = merge[0].get_ref<const std::string&>();
        right = merge[1].get_ref<const std::string&>();
      } else {
        refuse();
      }
      merges_[pair_of(token_of(left), token_of(right))] = {
          rank++, token_of(joined.assign(left).append(right))};
    }
  }

  Tokens tokens_of_characters(std::string_view word) const {
    Tokens tokens;
    // As in the tokenizers package, an unknown character waits behind any bytes that follow it.
    bool has_unknown = false;
    const auto flush_unknown = [&] {
      if (has_unknown && unknown_) {
        tokens.push_back(*unknown_);
      }
      has_unknown = false;
    };
    for_each_character(word, [&](char32_t code, std::string_view bytes) {
      if (const auto token = vocabulary_.find(bytes)) {
        flush_unknown();
        tokens.push_back(*token);
      } else if (!options_.falls_back_to_bytes || !vocabulary_.append_bytes(bytes, tokens)) {
        // The tokenizers package would drop it, and with it a part of the text.
        if (!unknown_) {
          throw std::invalid_argument(fmt::format(
              "text must hold only known characters, since the vocabulary has no unk_token, got "
              "one that it spells U+{:04X}",
              uint32_t{code}));
        }
        if (!options_.fuses_unknowns) {
          flush_unknown();
        }
        has_unknown = true;
      }
    });
    flush_unknown();
    return tokens;
  }

  /// Joins the neighbours of the lowest rank, leftmost first, until no merge applies.
  void merge_pairs(const Tokens& characters, Tokens& tokens) const {
    constexpr int64_t kJoined = -1;
    struct Symbol {
      int64_t token, previous, next;
    };
    const int64_t end = std::ssize(characters);
    std::vector<Symbol> symbols(end);
    for (int64_t at = 0; at < end; ++at) {
      symbols[at] = {characters[at], at - 1, at + 1};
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

  BytePairOptions options_;
  std::optional<int64_t> unknown_;
  std::unordered_map<int64_t, Merge> merges_;  // by pair_of
};

}  // namespace

std::unique_ptr<WordModel> read_byte_pairs(const Settings& model, const BytePairOptions& options) {
  return std::make_unique<BytePairs>(model, options);
}

}  // namespace attnops::models::detail

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "models/tokenizers/unicode.h"
#include "models/tokenizers/word_model.h"

namespace attnops::models::detail {
namespace {

/// SentencePiece cannot serve here: it adds the scores as floats, where the tokenizers package
/// adds doubles, and so it breaks ties otherwise.
class Unigram final : public WordModel {
 public:
  Unigram(const Settings& model, const UnigramOptions& options) : options_(options) {
    const nlohmann::json& entries = model.value("vocab");
    if (!entries.is_array() || entries.empty()) {
      model.refuse("vocab", "be a list of pieces with their scores");
    }
    vocabulary_.reserve(entries.size());
    for (const nlohmann::json& entry : entries) {
      if (!entry.is_array() || entry.size() != 2 || !entry[0].is_string() ||
          !entry[1].is_number()) {
        model.refuse("vocab",
                     fmt::format("hold pieces with their scores, unlike {:.60}", entry.dump()));
      }
      vocabulary_.add(entry[0].get_ref<const std::string&>(), std::ssize(scores_));
      scores_.push_back(entry[1].get<double>());
    }
    if (options.unknown && *options.unknown >= vocabulary_.size()) {
      model.refuse("vocab", fmt::format("reach the unk_id {}", *options.unknown));
    }
    constexpr double kUnknownPenalty = 10;
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
  }

  void encode(std::string_view word, Tokens& tokens) const override {
    const std::vector<Path> best = best_paths(word);
    std::vector<std::string_view> pieces;  // from the last
    for (size_t end = word.size(); end > 0;) {
      size_t start = best[end].last_start;
      while (best[end].ends_unknown && best[start].ends_unknown) {
        start = best[start].last_start;
      }
      pieces.push_back(word.substr(start, end - start));
      end = start;
    }
    for (; !pieces.empty(); pieces.pop_back()) {
      if (const auto token = vocabulary_.find(pieces.back())) {
        tokens.push_back(*token);
      } else if (!options_.unknown) {
        throw std::invalid_argument(fmt::format(
            "text must hold only known characters, since the tokenizer has no unk_id, got U+{:04X}",
            uint32_t{character_at(pieces.back(), 0).code}));
      } else if (!options_.falls_back_to_bytes ||
                 !vocabulary_.append_bytes(pieces.back(), tokens)) {
        tokens.push_back(*options_.unknown);
      }
    }
  }

 private:
  struct Path {
    double score = 0;
    size_t last_start = 0;
    bool is_found = false;
    bool ends_unknown = false;
  };

  /// The likeliest way to reach each byte. Of equals, the one whose last piece is longest wins.
  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> best(word.size() + 1);
    for (size_t start = 0; start < word.size(); start += character_at(word, start).size) {
      const auto offer = [&](size_t end, double score, bool is_unknown) {
        score += best[start].score;
        if (!best[end].is_found || score > best[end].score) {
          best[end] = {score, start, true, is_unknown};
        }
      };
      for (size_t end = start; end < word.size() && end - start <= vocabulary_.longest_piece();) {
        const bool is_one_character = end == start;
        end += character_at(word, end).size;
        if (const auto token = vocabulary_.find(word.substr(start, end - start))) {
          offer(end, scores_[*token], token == options_.unknown);
        } else if (is_one_character) {
          offer(end, unknown_score_, true);
        }
      }
    }
    return best;
  }

  UnigramOptions options_;
  std::vector<double> scores_;
  double unknown_score_;
};

}  // namespace

std::unique_ptr<WordModel> read_unigram(const Settings& model, const UnigramOptions& options) {
  return std::make_unique<Unigram>(model, options);
}

}  // namespace attnops::models::detail

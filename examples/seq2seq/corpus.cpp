#include "seq2seq/corpus.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>
#include <utility>

namespace examples::seq2seq {
namespace {

class CorpusBuilder {
 public:
  void add(const Words& source, const Words& target) {
    const size_t index = index_of_.try_emplace(source, corpus.size()).first->second;
    if (index == corpus.size()) {
      corpus.push_back({source, {}});
    }
    corpus[index].targets.push_back(target);
  }

  Corpus corpus;

 private:
  std::map<Words, size_t> index_of_;
};

/// "READ(2)" -> "read".
std::string base_word(std::string_view field) {
  const size_t open = field.rfind('(');
  return lower_case(field.ends_with(')') && open > 0 ? field.substr(0, open) : field);
}

/// "IY1" -> "IY".
std::string phoneme_without_stress(const std::string& field) {
  std::string phoneme = field;
  if (phoneme.back() >= '0' && phoneme.back() <= '2') {
    phoneme.pop_back();
  }
  const auto is_capital = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  if (phoneme.empty() || !std::all_of(phoneme.begin(), phoneme.end(), is_capital)) {
    throw std::invalid_argument(fmt::format(
        "a phoneme is capital letters and an optional stress of 0, 1 or 2, got \"{}\"", field));
  }
  return phoneme;
}

}  // namespace

Corpus read_pairs(std::string_view text, const std::string& file_name) {
  CorpusBuilder builder;
  for_each_line(text, file_name, [&](std::string_view line) {
    // Spreadsheets leave tabs for empty cells.
    line = line.substr(0, line.find_last_not_of(" \t") + 1);
    if (line.empty()) {
      return;
    }
    const std::vector<std::string_view> sides = split_at(line, '\t');
    if (sides.size() != 2) {
      throw std::invalid_argument(
          fmt::format("expected a source, a tab and a target, got {} field(s) in \"{:.60}\"",
                      sides.size(), line));
    }
    const Words source = split_words(sides[0]);
    if (source.empty()) {
      throw std::invalid_argument("expected a source before the tab, got nothing");
    }
    builder.add(source, split_words(sides[1]));
  });
  return std::move(builder.corpus);
}

Corpus read_dictionary(std::string_view text, const std::string& file_name) {
  CorpusBuilder builder;
  std::set<std::pair<std::string, Words>> seen;  // Some differ only in stress.
  for_each_line(text, file_name, [&](std::string_view line) {
    Words fields = split_words(line);
    const auto starts_comment = [](const std::string& field) {
      return field.starts_with('#') || field.starts_with(";;;");
    };
    fields.erase(std::find_if(fields.begin(), fields.end(), starts_comment), fields.end());
    if (fields.empty()) {
      return;
    }
    if (fields.size() == 1) {
      throw std::invalid_argument(fmt::format(
          "expected a word and its phonemes, split by spaces or tabs, got only \"{}\"", fields[0]));
    }
    Words phonemes(fields.size() - 1);
    std::transform(fields.begin() + 1, fields.end(), phonemes.begin(), phoneme_without_stress);
    const std::string word = base_word(fields[0]);
    if (seen.emplace(word, phonemes).second) {
      builder.add(split_characters(word), phonemes);
    }
  });
  return std::move(builder.corpus);
}

Corpus hold_out(Corpus& corpus) {
  constexpr size_t kEvery = 20;
  Corpus kept;
  Corpus held_out;
  for (size_t index = 0; index < corpus.size(); ++index) {
    ((index + 1) % kEvery == 0 ? held_out : kept).push_back(std::move(corpus[index]));
  }
  corpus = std::move(kept);
  return held_out;
}

}  // namespace examples::seq2seq

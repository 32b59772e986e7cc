#include "tagger/conllu.h"

#include <fmt/format.h>

#include <stdexcept>

namespace examples::tagger {

std::vector<Sentence> read_conllu(std::string_view text, const std::string& file_name) {
  constexpr size_t kColumns = 10;
  std::vector<Sentence> sentences;
  for_each_line(text, file_name, [&](std::string_view line) {
    if (line.starts_with('#') || line.find_first_not_of(" \t") == line.npos) {
      return;
    }
    const std::vector<std::string_view> columns = split_at(line, '\t');
    if (columns.size() != kColumns) {
      throw std::invalid_argument(
          fmt::format("expected {} columns split by tabs, got {}", kColumns, columns.size()));
    }
    const std::string_view id = columns[0];
    if (id.find_first_of("-.") != id.npos && id.find_first_not_of("0123456789-.") == id.npos) {
      return;
    }
    // The ids, not the blank lines, mark the sentences, so a lost or a doubled one does no harm.
    if (id == "1") {
      sentences.emplace_back();
    }
    const size_t expected = sentences.empty() ? 1 : sentences.back().words.size() + 1;
    if (id != std::to_string(expected)) {
      throw std::invalid_argument(fmt::format("expected the id {}, got \"{}\"", expected, id));
    }
    if (expected > kMaxTokens) {
      throw std::invalid_argument(
          fmt::format("a sentence may have at most {} words, got more", kMaxTokens));
    }
    if (columns[1].empty() || columns[3].empty() || columns[3] == "_") {
      throw std::invalid_argument(
          fmt::format(R"(expected a word in column 2 and a tag in column 4, got "{}" and "{}")",
                      columns[1], columns[3]));
    }
    sentences.back().words.emplace_back(columns[1]);
    sentences.back().tags.emplace_back(columns[3]);
  });
  if (sentences.empty()) {
    throw std::runtime_error(
        fmt::format("{} must have at least one sentence, got none", file_name));
  }
  return sentences;
}

}  // namespace examples::tagger

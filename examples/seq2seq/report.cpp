#include "seq2seq/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "seq2seq/bleu.h"
#include "seq2seq/error_rates.h"

namespace examples::seq2seq {
namespace {

std::string joined(const Words& tokens, const char* separator = " ") {
  return fmt::to_string(fmt::join(tokens, separator));
}

void print_outputs(const Corpus& entries, const std::vector<Alignment>& results, bool spells) {
  const auto print_row = [&](const std::string& source, const std::string& output,
                             const std::string& reference) {
    fmt::print(fmt::runtime(spells ? "{:16} {:32} {}\n" : "{}\n    {}\n    {}\n"), source, output,
               reference);
  };
  fmt::print("\n");
  print_row("held-out source", "output", "reference");
  const size_t shown = std::min<size_t>(spells ? 12 : 4, entries.size());
  for (size_t row = 0; row < shown; ++row) {
    const size_t index = (2 * row + 1) * entries.size() / (2 * shown);
    const auto& [source, references] = entries[index];
    const bool is_right = std::ranges::count(references, results[index].output) > 0;
    print_row(joined(source, spells ? "" : " "), joined(results[index].output),
              is_right ? "(the same)" : joined(references[0]));
  }
}

void print_scores(const Corpus& entries, const std::vector<Alignment>& results, bool spells) {
  ErrorRates against_any;
  ErrorRates against_first;
  Bleu bleu;
  for (size_t index = 0; index < entries.size(); ++index) {
    const std::span<const Words> references = entries[index].targets;
    against_any.add(results[index].output, references);
    against_first.add(results[index].output, references.first(1));
    bleu.add(results[index].output, references);
  }
  if (!spells) {
    fmt::print(
        "\nOn {} held-out sources: BLEU {:.1f}, sequence error {:.1f}%, token error {:.1f}%\n",
        entries.size(), bleu.score(), 100 * against_any.sequence_error(),
        100 * against_any.token_error());
    return;
  }
  fmt::print("\nOn {} held-out words, without stress:\n", entries.size());
  constexpr std::string_view kRow = "  word error {:4.1f}%, phoneme error {:4.1f}%, against {}\n";
  fmt::print(kRow, 100 * against_any.sequence_error(), 100 * against_any.token_error(),
             "any of a word's pronunciations");
  fmt::print(kRow, 100 * against_first.sequence_error(), 100 * against_first.token_error(),
             "its first alone");
}

}  // namespace

void report(Model& model, const Corpus& entries, int64_t beam_size) {
  std::vector<Words> sources;
  for (const Entry& entry : entries) {
    sources.push_back(model.language.subwords.split(entry.source));
  }
  std::vector<Alignment> results = model.decode(sources, beam_size, /*with_weights=*/false);
  for (Alignment& result : results) {
    result.output = model.language.subwords.join(result.output);
  }
  print_outputs(entries, results, model.language.spells);
  print_scores(entries, results, model.language.spells);
}

}  // namespace examples::seq2seq

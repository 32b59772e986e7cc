#include "seq2seq/bleu.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <utility>

namespace examples::seq2seq {
namespace {

std::map<Words, size_t> count_ngrams(const Words& text, size_t order) {
  std::map<Words, size_t> counts;
  for (size_t start = 0; start + order <= text.size(); ++start) {
    counts[Words(text.begin() + start, text.begin() + start + order)] += 1;
  }
  return counts;
}

}  // namespace

void Bleu::add(const Words& prediction, std::span<const Words> references) {
  for (size_t order = 1; order <= kOrders; ++order) {
    // An n-gram matches as often as any one reference has it.
    std::map<Words, size_t> allowed;
    for (const Words& reference : references) {
      for (const auto& [ngram, count] : count_ngrams(reference, order)) {
        allowed[ngram] = std::max(allowed[ngram], count);
      }
    }
    for (const auto& [ngram, count] : count_ngrams(prediction, order)) {
      matched_[order - 1] += std::min(count, allowed[ngram]);
      predicted_[order - 1] += count;
    }
  }
  const auto closest_then_shortest = [&](const Words& reference) {
    return std::pair(std::abs(std::ssize(reference) - std::ssize(prediction)), reference.size());
  };
  reference_length_ += std::ranges::min_element(references, {}, closest_then_shortest)->size();
}

double Bleu::score() const {
  double log_precisions = 0;
  for (size_t order = 0; order < kOrders; ++order) {
    if (matched_[order] == 0) {
      return 0;
    }
    log_precisions +=
        std::log(static_cast<double>(matched_[order]) / static_cast<double>(predicted_[order]));
  }
  const double log_brevity =
      1 - static_cast<double>(reference_length_) / static_cast<double>(predicted_[0]);
  return 100 * std::exp(std::min(log_brevity, 0.0) + log_precisions / kOrders);
}

}  // namespace examples::seq2seq

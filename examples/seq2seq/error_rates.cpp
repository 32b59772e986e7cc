#include "seq2seq/error_rates.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

namespace examples::seq2seq {
namespace {

double share(size_t part, size_t whole) {
  return whole == 0 ? 0.0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

size_t edit_distance(const Words& first, const Words& second) {
  // distances[j]: from the part of `first` read so far to the first j tokens of `second`.
  std::vector<size_t> distances(second.size() + 1);
  std::iota(distances.begin(), distances.end(), size_t{0});
  for (const std::string& token : first) {
    size_t diagonal = distances[0]++;
    for (size_t j = 1; j <= second.size(); ++j) {
      const size_t substitution = diagonal + (token == second[j - 1] ? 0 : 1);
      diagonal = distances[j];
      distances[j] = std::min({substitution, distances[j] + 1, distances[j - 1] + 1});
    }
  }
  return distances.back();
}

void ErrorRates::add(const Words& prediction, std::span<const Words> references) {
  size_t edits = std::numeric_limits<size_t>::max();
  size_t closest_length = 0;
  for (const Words& reference : references) {
    if (const size_t distance = edit_distance(prediction, reference); distance < edits) {
      edits = distance;
      closest_length = reference.size();
    }
  }
  sequences_ += 1;
  wrong_sequences_ += edits > 0 ? 1 : 0;
  reference_tokens_ += closest_length;
  edits_ += edits;
}

double ErrorRates::sequence_error() const {
  return share(wrong_sequences_, sequences_);
}

double ErrorRates::token_error() const {
  return share(edits_, reference_tokens_);
}

}  // namespace examples::seq2seq

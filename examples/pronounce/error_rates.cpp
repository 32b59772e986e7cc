#include "pronounce/error_rates.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

namespace pronounce {
namespace {

double share(size_t part, size_t whole) {
  return whole == 0 ? 0.0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

size_t edit_distance(const Pronunciation& first, const Pronunciation& second) {
  // distances[j]: from the part of `first` read so far to the first j phonemes of `second`.
  std::vector<size_t> distances(second.size() + 1);
  std::iota(distances.begin(), distances.end(), size_t{0});
  for (const std::string& phoneme : first) {
    size_t diagonal = distances[0]++;
    for (size_t j = 1; j <= second.size(); ++j) {
      const size_t substitution = diagonal + (phoneme == second[j - 1] ? 0 : 1);
      diagonal = distances[j];
      distances[j] = std::min({substitution, distances[j] + 1, distances[j - 1] + 1});
    }
  }
  return distances.back();
}

void ErrorRates::add(const Pronunciation& prediction, std::span<const Pronunciation> references) {
  size_t edits = std::numeric_limits<size_t>::max();
  size_t closest_length = 0;
  for (const Pronunciation& reference : references) {
    if (const size_t distance = edit_distance(prediction, reference); distance < edits) {
      edits = distance;
      closest_length = reference.size();
    }
  }
  words_ += 1;
  wrong_words_ += edits > 0 ? 1 : 0;
  reference_phonemes_ += closest_length;
  edits_ += edits;
}

double ErrorRates::word_error() const {
  return share(wrong_words_, words_);
}

double ErrorRates::phoneme_error() const {
  return share(edits_, reference_phonemes_);
}

}  // namespace pronounce

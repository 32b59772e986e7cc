#pragma once

#include <cstddef>
#include <span>

#include "pronounce/dictionary.h"

namespace pronounce {

/// The fewest insertions, deletions and substitutions that turn one pronunciation into the other.
size_t edit_distance(const Pronunciation& first, const Pronunciation& second);

/// Accumulates word and phoneme error. Both are 0 until a word is added.
class ErrorRates {
 public:
  /// Scores a prediction against the closest of its references, of which there is at least one.
  void add(const Pronunciation& prediction, std::span<const Pronunciation> references);

  /// The share of predictions that equal none of their references.
  double word_error() const;
  /// Edits over reference phonemes. Insertions can take it above 1.
  double phoneme_error() const;

 private:
  size_t words_ = 0;
  size_t wrong_words_ = 0;
  size_t reference_phonemes_ = 0;
  size_t edits_ = 0;
};

}  // namespace pronounce

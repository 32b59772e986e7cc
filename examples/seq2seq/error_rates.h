#pragma once

#include <cstddef>
#include <span>

#include "common/text.h"

namespace examples::seq2seq {

/// The fewest insertions, deletions and substitutions that turn one sequence into the other.
size_t edit_distance(const Words& first, const Words& second);

/// Accumulates sequence and token error. Both are 0 until a prediction is added.
class ErrorRates {
 public:
  /// Scores a prediction against the closest of its references, of which there is at least one.
  void add(const Words& prediction, std::span<const Words> references);

  /// The share of predictions that equal none of their references.
  double sequence_error() const;
  /// Edits over reference tokens. Insertions can take it above 1.
  double token_error() const;

 private:
  size_t sequences_ = 0;
  size_t wrong_sequences_ = 0;
  size_t reference_tokens_ = 0;
  size_t edits_ = 0;
};

}  // namespace examples::seq2seq

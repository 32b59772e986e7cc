#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "common/text.h"

namespace examples::seq2seq {

/// Accumulates corpus BLEU over n-grams of 1 to 4 tokens, with no smoothing.
class Bleu {
 public:
  /// There is at least one reference.
  void add(const Words& prediction, std::span<const Words> references);

  /// From 0 to 100.
  double score() const;

 private:
  static constexpr size_t kOrders = 4;
  std::array<size_t, kOrders> matched_{};
  std::array<size_t, kOrders> predicted_{};
  size_t reference_length_ = 0;
};

}  // namespace examples::seq2seq

#pragma once

#include <limits>
#include <vector>

#include "seq2seq/model.h"

namespace examples::seq2seq {

/// The weights whose loss on a validation set was the lowest so far.
struct BestWeights {
  /// Takes the model's, if their loss per token on these pairs is lower. Returns that loss.
  double challenge(Model& model, const std::vector<Tokens>& sources,
                   const std::vector<Tokens>& targets, int64_t at_step);
  /// Gives them to the model, if there are any.
  void restore(Model& model) const;

  std::vector<at::Tensor> parameters;  // in the order of the module's
  double loss = std::numeric_limits<double>::infinity();
  int64_t step = 0;
  int64_t data_checksum = 0;  // of the validation set
};

}  // namespace examples::seq2seq

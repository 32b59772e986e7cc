#pragma once

#include <torch/optim/adamw.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "common/batches.h"

namespace examples {

struct TrainingOptions {
  double seconds = 90;
  double learning_rate = 4e-3;
  size_t batch_size = 128;
};

/// AdamW on a budget of time. The learning rate follows the clock, so it has decayed by the end on
/// a machine of any speed.
struct Trainer {
  explicit Trainer(const std::vector<at::Tensor>& parameters);

  /// Trains on examples of these lengths until `seconds` reaches options.seconds, and shows
  /// progress on standard output. Stops sooner if after_step returns false.
  void run(const std::vector<size_t>& lengths, const TrainingOptions& options, uint64_t seed,
           const std::function<at::Tensor(const Batch&)>& loss_of,
           const std::function<bool()>& after_step = nullptr);

  /// With the seed, these three are all that a resumed run needs.
  torch::optim::AdamW optimizer;
  double seconds = 0;
  int64_t steps = 0;
};

/// The mean cross-entropy of logits (..., classes) over the labels (...) that are not kPadding.
at::Tensor label_loss(const at::Tensor& logits, const at::Tensor& labels,
                      double label_smoothing = 0.0);

}  // namespace examples

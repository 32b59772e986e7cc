#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "attnops/optim/adamw.h"
#include "common/batches.h"
#include "common/replicas.h"

namespace examples {

struct TrainingOptions {
  int64_t steps = 2000;
  /// A budget in place of `steps`. The result then depends on the machine's speed and load.
  std::optional<double> seconds{};
  double learning_rate = 4e-3;
  /// Over all the replicas.
  size_t batch_size = 128;
};

/// AdamW on a budget of steps or of time. The learning rate follows the share of the budget that is
/// spent, so it has decayed by the end.
struct Trainer {
  explicit Trainer(const std::vector<at::Tensor>& parameters);

  /// Trains on examples of these lengths until the budget is spent, and shows progress on standard
  /// output. Stops sooner if after_step returns false. Each replica takes a share of each batch.
  void run(const std::vector<size_t>& lengths, const TrainingOptions& options, uint64_t seed,
           const std::function<at::Tensor(const Batch&)>& loss_of,
           const std::function<bool()>& after_step = nullptr);

  /// The share of the budget that is spent.
  double progress(const TrainingOptions& options) const;

  Replicas replicas;
  /// How many terms an example has in loss_of's mean, which weighs the replicas' shares.
  std::function<size_t(size_t)> terms_of = [](size_t) { return 1; };

  /// With the seed, these three are all that a resumed run needs.
  attnops::optim::AdamW optimizer;
  double seconds = 0;
  int64_t steps = 0;

 private:
  /// Sets the gradients to those of the whole batch's loss, and returns that.
  double differentiate(const Batch& batch, const std::function<at::Tensor(const Batch&)>& loss_of);
};

/// The mean cross-entropy of logits (..., classes) over the labels (...) that are not kPadding.
at::Tensor label_loss(const at::Tensor& logits, const at::Tensor& labels,
                      double label_smoothing = 0.0);

}  // namespace examples

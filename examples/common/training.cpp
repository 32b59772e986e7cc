#include "common/training.h"

#include <fmt/format.h>
#include <torch/nn/utils/clip_grad.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stdexcept>

#include "common/progress.h"

namespace examples {
namespace {

constexpr double kWarmUpShare = 0.1;
constexpr double kWeightDecay = 0.05;
constexpr double kMaxGradientNorm = 1.0;

/// Rises linearly to 1, then falls linearly to 0, as `progress` goes from 0 to 1.
double rate_factor(double progress) {
  return std::min(progress / kWarmUpShare, (1 - progress) / (1 - kWarmUpShare));
}

}  // namespace

Trainer::Trainer(const std::vector<at::Tensor>& parameters)
    : optimizer(parameters,
                torch::optim::AdamWOptions().betas({0.9, 0.98}).weight_decay(kWeightDecay)) {}

void Trainer::run(const std::vector<size_t>& lengths, const TrainingOptions& options, uint64_t seed,
                  const std::function<at::Tensor(const Batch&)>& loss_of,
                  const std::function<bool()>& after_step) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now() - std::chrono::duration<double>(seconds);
  torch::optim::OptimizerParamGroup& group = optimizer.param_groups()[0];
  replicas.copy_from_first(group.params());
  ProgressReport report(progress(options), seconds);
  // Every epoch has as many batches, so the step alone says which batch comes next.
  std::vector<Batch> epoch = plan_epoch(lengths, options.batch_size, seed);
  const int64_t epoch_steps = std::ssize(epoch);

  for (const int64_t first_step = steps; progress(options) < 1;) {
    if (steps == first_step || steps % epoch_steps == 0) {
      epoch = plan_epoch(lengths, options.batch_size, seed + steps / epoch_steps);
    }
    const Batch& batch = epoch[steps % epoch_steps];
    const double loss = differentiate(batch, loss_of);
    if (!std::isfinite(torch::nn::utils::clip_grad_norm_(group.params(), kMaxGradientNorm))) {
      throw std::runtime_error(
          fmt::format("training diverged at step {}: lower --learning-rate from {}", steps,
                      options.learning_rate));
    }
    group.options().set_lr(options.learning_rate * rate_factor(progress(options)));
    optimizer.step();

    steps += 1;
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    seconds = replicas.sum(replicas.rank == 0 ? elapsed.count() : 0);  // one clock for all
    if (replicas.rank == 0) {
      report.record_step(progress(options), seconds, steps, loss);
    }
    if (after_step && !after_step()) {
      return;
    }
  }
}

double Trainer::progress(const TrainingOptions& options) const {
  return options.seconds ? seconds / *options.seconds
                         : static_cast<double>(steps) / static_cast<double>(options.steps);
}

double Trainer::differentiate(const Batch& batch,
                              const std::function<at::Tensor(const Batch&)>& loss_of) {
  Batch share;
  double share_terms = 0;
  double all_terms = 0;
  for (size_t n = 0; n < batch.size(); ++n) {
    all_terms += terms_of(batch[n]);
    if (static_cast<int>(n) % replicas.size == replicas.rank) {
      share.push_back(batch[n]);
      share_terms += terms_of(batch[n]);
    }
  }
  optimizer.zero_grad();
  std::vector<at::Tensor>& parameters = optimizer.param_groups()[0].params();
  at::Tensor loss = parameters[0].new_zeros({});
  if (!share.empty()) {
    loss = loss_of(share) * (share_terms / all_terms);
    loss.backward();
  }
  std::vector<at::Tensor> summed{loss.detach()};
  for (at::Tensor& parameter : parameters) {
    // Every replica must have the same tensors to add.
    if (!parameter.grad().defined() && replicas.size > 1) {
      parameter.mutable_grad() = at::zeros_like(parameter);
    }
    summed.push_back(parameter.grad());
  }
  replicas.sum(summed);
  return loss.item<double>();
}

at::Tensor label_loss(const at::Tensor& logits, const at::Tensor& labels, double label_smoothing) {
  return at::cross_entropy_loss(logits.flatten(0, -2), labels.flatten(), /*weight=*/{},
                                at::Reduction::Mean, kPadding, label_smoothing);
}

}  // namespace examples

#include "common/training.h"

#include <fmt/format.h>
#include <torch/nn/utils/clip_grad.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <stdexcept>

namespace examples {
namespace {

constexpr double kWarmUpShare = 0.1;
constexpr double kWeightDecay = 0.05;
constexpr double kMaxGradientNorm = 1.0;

/// Rises linearly to 1, then falls linearly to 0, as `progress` goes from 0 to 1.
double rate_factor(double progress) {
  return std::min(progress / kWarmUpShare, (1 - progress) / (1 - kWarmUpShare));
}

/// One line that rewrites itself on a terminal; elsewhere, such as in a log, a line now and then.
class ProgressLine {
 public:
  ProgressLine(double seconds, double total_seconds)
      : total_seconds_(total_seconds), last_print_(seconds) {}

  void record_step(double seconds, int64_t step, size_t examples, double loss) {
    examples_ += examples;
    steps_ += 1;
    loss_sum_ += loss;
    const bool is_last = seconds >= total_seconds_;
    if (!is_last && seconds < last_print_ + (is_terminal_ ? 0.5 : 10.0)) {
      return;
    }
    fmt::print("{:4.0f} of {:.0f} s   step {:5}   loss {:6.3f}   {:6.0f} examples/s{}", seconds,
               total_seconds_, step, loss_sum_ / steps_,
               static_cast<double>(examples_) / (seconds - last_print_),
               is_terminal_ && !is_last ? '\r' : '\n');
    std::fflush(stdout);
    *this = ProgressLine(seconds, total_seconds_);
  }

 private:
  bool is_terminal_ = isatty(STDOUT_FILENO) != 0;
  double total_seconds_;
  double last_print_;
  // Since the last print.
  size_t examples_ = 0;
  int steps_ = 0;
  double loss_sum_ = 0;
};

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
  ProgressLine progress(seconds, options.seconds);
  // Every epoch has as many batches, so the step alone says which batch comes next.
  std::vector<Batch> epoch = plan_epoch(lengths, options.batch_size, seed);
  const int64_t epoch_steps = std::ssize(epoch);

  for (const int64_t first_step = steps; seconds < options.seconds;) {
    if (steps == first_step || steps % epoch_steps == 0) {
      epoch = plan_epoch(lengths, options.batch_size, seed + steps / epoch_steps);
    }
    const Batch& batch = epoch[steps % epoch_steps];
    const at::Tensor loss = loss_of(batch);
    optimizer.zero_grad();
    loss.backward();
    if (!std::isfinite(torch::nn::utils::clip_grad_norm_(group.params(), kMaxGradientNorm))) {
      throw std::runtime_error(
          fmt::format("training diverged at step {}: lower --learning-rate from {}", steps,
                      options.learning_rate));
    }
    group.options().set_lr(options.learning_rate * rate_factor(seconds / options.seconds));
    optimizer.step();

    steps += 1;
    seconds = std::chrono::duration<double>(Clock::now() - start).count();
    progress.record_step(seconds, steps, batch.size(), loss.item<double>());
    if (after_step && !after_step()) {
      return;
    }
  }
}

at::Tensor label_loss(const at::Tensor& logits, const at::Tensor& labels, double label_smoothing) {
  return at::cross_entropy_loss(logits.flatten(0, -2), labels.flatten(), /*weight=*/{},
                                at::Reduction::Mean, kPadding, label_smoothing);
}

}  // namespace examples

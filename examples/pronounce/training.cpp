#include "pronounce/training.h"

#include <fmt/format.h>
#include <torch/optim/adamw.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace pronounce {
namespace {

constexpr size_t kBatchSize = 128;
constexpr double kPeakLearningRate = 4e-3;
constexpr double kWarmUpShare = 0.1;
constexpr double kWeightDecay = 0.05;

/// Rises linearly, then falls linearly to 0, as `progress` goes from 0 to 1.
double learning_rate(double progress) {
  return kPeakLearningRate * std::min(progress / kWarmUpShare, (1 - progress) / (1 - kWarmUpShare));
}

/// One line that rewrites itself on a terminal; elsewhere, such as in a log, a line now and then.
class ProgressLine {
 public:
  explicit ProgressLine(double total_seconds) : total_seconds_(total_seconds) {}

  void record_step(double seconds, size_t words, double loss) {
    steps_ += 1;
    words_ += words;
    recent_steps_ += 1;
    recent_loss_sum_ += loss;
    const bool is_last = seconds >= total_seconds_;
    if (!is_last && seconds < last_print_ + (is_terminal_ ? 0.5 : 10.0)) {
      return;
    }
    fmt::print("{:4.0f} of {:.0f} s   step {:5}   loss {:6.3f}   {:6.0f} words/s{}", seconds,
               total_seconds_, steps_, recent_loss_sum_ / recent_steps_,
               static_cast<double>(words_) / seconds, is_terminal_ && !is_last ? '\r' : '\n');
    std::fflush(stdout);
    last_print_ = seconds;
    recent_steps_ = 0;
    recent_loss_sum_ = 0;
  }

 private:
  bool is_terminal_ = isatty(STDOUT_FILENO) != 0;
  double total_seconds_;
  double last_print_ = 0;
  size_t steps_ = 0;
  size_t words_ = 0;
  int recent_steps_ = 0;
  double recent_loss_sum_ = 0;
};

/// Updates the model from one batch, and returns the loss per token.
double training_step(attnops::nn::EncoderDecoder& model, torch::optim::Optimizer& optimizer,
                     const Batch& batch) {
  const auto masks = attnops::nn::SequenceMasks()
                         .source_lengths(batch.source.lengths)
                         .target_lengths(batch.target.lengths);
  const at::Tensor logits = model(batch.source.tokens, batch.target.tokens, masks);
  const at::Tensor loss = at::cross_entropy_loss(logits.flatten(0, 1), batch.labels.flatten(),
                                                 /*weight=*/{}, at::Reduction::Mean, kPadding);
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
  return loss.item<double>();
}

}  // namespace

void train(attnops::nn::EncoderDecoder& model, const std::vector<Example>& examples,
           const TrainingOptions& options) {
  model->train();
  torch::optim::AdamW optimizer(
      model->parameters(),
      torch::optim::AdamWOptions().betas({0.9, 0.98}).weight_decay(kWeightDecay));
  std::mt19937_64 random(options.seed);
  std::vector<std::vector<const Example*>> epoch;
  ProgressLine progress(options.seconds);

  const auto start = std::chrono::steady_clock::now();
  for (double seconds = 0; seconds < options.seconds; epoch.pop_back()) {
    if (epoch.empty()) {
      epoch = plan_epoch(examples, kBatchSize, random);
    }
    optimizer.param_groups()[0].options().set_lr(learning_rate(seconds / options.seconds));
    const double loss = training_step(model, optimizer, make_batch(epoch.back()));
    seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    progress.record_step(seconds, epoch.back().size(), loss);
  }
}

}  // namespace pronounce

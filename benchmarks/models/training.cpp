// Times a training step of EncoderDecoder with LibTorch's loss and optimizer, and with attnops's.

#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "attnops/nn/encoder_decoder.h"
#include "attnops/optim/adamw.h"
#include "common/confirm_baseline.h"
#include "common/resident_memory.h"
#include "common/timing.h"
#include "io/exit_status.h"
#include "models/shapes.h"

namespace attnops::bench {
namespace {

struct TrainingCase {
  std::string name;
  nn::EncoderDecoderOptions model;
  int64_t batch;
  /// The samples' lengths are spread evenly between these, in sources and targets alike.
  int64_t shortest, longest;
};

std::vector<TrainingCase> training_cases() {
  const auto small =
      nn::EncoderDecoderOptions(8000, 8000, nn::LayerOptions(256, 4).dim_feedforward(1024))
          .num_encoder_layers(3)
          .num_decoder_layers(3);
  return {{"32 x 64 tokens", small, 32, 64, 64},
          {"32 x 64, half padding", small, 32, 1, 64},
          {"t5-small, 8 short pairs", t5_small_shape(), 8, 8, 24}};
}

enum class Way : uint8_t { kLibTorch, kAttnops, kRecomputing };

/// One step on a fixed batch, for a model of its own.
Call training_step(const TrainingCase& setting, Way way) {
  at::manual_seed(0);
  nn::EncoderDecoder model(setting.model);
  model->encoder->options.recompute(way == Way::kRecomputing);
  model->decoder->options.recompute(way == Way::kRecomputing);
  // So slow a rate that the model does not learn the batch: tiny gradients would be subnormal.
  constexpr double kRate = 1e-6;
  const std::shared_ptr<torch::optim::AdamW> optimizer =
      way == Way::kLibTorch ? std::make_shared<torch::optim::AdamW>(model->parameters(), kRate)
                            : std::make_shared<optim::AdamW>(model->parameters(), kRate);

  const at::Tensor lengths =
      at::linspace(setting.shortest, setting.longest, setting.batch).round().to(at::kLong);
  const auto masks = nn::SequenceMasks().source_lengths(lengths).target_lengths(lengths);
  const at::Tensor tokens = at::randint(setting.model.target_vocab_size(),
                                        {3, setting.batch, setting.longest}, at::kLong);
  const at::Tensor labels =
      tokens[2].masked_fill(at::arange(setting.longest) >= lengths.unsqueeze(1), -100);
  return [=]() mutable {
    const at::Tensor loss =
        way == Way::kLibTorch
            ? at::cross_entropy_loss(model(tokens[0], tokens[1], masks).flatten(0, 1),
                                     labels.flatten())
            : model->loss(tokens[0], tokens[1], labels, masks);
    loss.backward();
    optimizer->step();
    optimizer->zero_grad();
  };
}

/// Prints a row of milliseconds or of MiB for each case, as it ends.
void measure_training(double seconds, bool measures_memory) {
  fmt::print("{}\n\n{:26} {:>10} {:>10} {:>12}\n", confirm_baseline().line(),
             measures_memory ? "peak MiB of a step" : "ms a step", "LibTorch's", "attnops's",
             "recomputing");
  for (const TrainingCase& setting : training_cases()) {
    const std::vector<Call> steps = {training_step(setting, Way::kLibTorch),
                                     training_step(setting, Way::kAttnops),
                                     training_step(setting, Way::kRecomputing)};
    std::vector<double> row;
    if (measures_memory) {
      for (const Call& step : steps) {
        step();  // which makes the optimizer's state
        row.push_back(peak_rise_bytes(step).value_or(NAN) / (1 << 20));
      }
    } else {
      for (const double time : interleaved_medians(steps, seconds)) {
        row.push_back(1e3 * time);
      }
    }
    fmt::print("{:26} {:10.0f} {:10.0f} {:12.0f}\n", setting.name, row[0], row[1], row[2]);
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace attnops::bench

int main(int argc, char** argv) {
  using namespace attnops::bench;
  int threads = 2;
  int seconds = 15;
  bool measures_memory = false;
  CLI::App app(
      "Times a training step of attnops::nn::EncoderDecoder on the CPU: with LibTorch's loss and "
      "AdamW, with attnops's, and with those and recomputed layers.");
  app.footer(kBaselineHelp);
  app.option_defaults()->always_capture_default();
  app.add_option("--threads", threads)->check(CLI::Range(1, 1024));
  app.add_option("--seconds", seconds, "For each row, which has at least 3 rounds")
      ->check(CLI::Range(0, 3600));
  app.add_flag("--memory", measures_memory, "Measure how far a step raises memory, and no time");
  return examples::exit_status_of("attnops_training_bench", [&] {
    CLI11_PARSE(app, argc, argv);
    at::set_num_threads(threads);
    measures_memory ? stop_allocator_caching() : settle_allocator();
    measure_training(seconds, measures_memory);
    return 0;
  });
}

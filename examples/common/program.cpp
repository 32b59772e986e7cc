#include "common/program.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <cstdlib>
#include <stdexcept>

#include "common/torchrun.h"
#include "io/exit_status.h"

namespace examples {

void CommonFlags::add_to(CLI::App& app) {
  app.option_defaults()->always_capture_default();
  app.add_option("--device", device, "cpu, cuda or cuda:N");
  app.add_option("--seed", seed, "Seeds all that is random");
  app.add_option("--threads", threads, "For the CPU's work. 0 leaves the number to LibTorch")
      ->check(CLI::Range(0, 4096));
}

at::Device CommonFlags::start() const {
  at::manual_seed(seed);
  if (threads > 0) {
    at::set_num_threads(threads);
  }
  try {
    at::Device chosen(device);
    if (device == "cuda" && is_under_torchrun()) {
      chosen.set_index(static_cast<at::DeviceIndex>(torchrun_number("LOCAL_RANK", 0, INT8_MAX)));
    }
    TORCH_CHECK(chosen.is_cpu() || chosen.is_cuda(), "it must be cpu, cuda or cuda:N");
    TORCH_CHECK(chosen.is_cpu() || at::hasCUDA(), "there is no GPU, or this build has no CUDA");
    return at::zeros({1}, chosen).device();
  } catch (const c10::Error& error) {
    throw std::runtime_error(fmt::format("cannot use --device {}: {}", device, error.msg()));
  }
}

void add_precision_flag(CLI::App& app, std::string& precision) {
  app.add_option("--precision", precision, "Narrower ones are faster on the CPU, and less exact")
      ->check(CLI::IsMember({"float32", "bfloat16", "int8"}));
}

void add_training_flags(CLI::App& app, TrainingOptions& options) {
  auto* steps = app.add_option("--steps", options.steps, "How many batches to train on")
                    ->check(CLI::Range(1, INT32_MAX));
  app.add_option("--seconds", options.seconds,
                 "Train for this long instead, which is not repeatable")
      ->check(number_within(0.001, 1e8))
      ->excludes(steps);
  app.add_option("--learning-rate", options.learning_rate, "Its peak")
      ->check(number_within(1e-9, 1));
  app.add_option("--batch-size", options.batch_size, "Examples a step")
      ->check(CLI::Range(1, 65536));
}

CLI::Validator number_within(double low, double high) {
  const auto fault_of = [=](const std::string& text) {
    const double value = std::strtod(text.c_str(), nullptr);
    return value >= low && value <= high
               ? std::string()
               : fmt::format("must be from {} to {}, got {}", low, high, text);
  };
  return {fault_of, fmt::format("in [{} - {}]", low, high)};
}

int run_program(CLI::App& app, int argc, char** argv, const std::function<int()>& body) {
  return exit_status_of(app.get_name(), [&] {
    CLI11_PARSE(app, argc, argv);
    return body();
  });
}

}  // namespace examples

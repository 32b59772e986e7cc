#pragma once

#include <c10/core/Device.h>

#include <CLI/CLI.hpp>
#include <cstdint>
#include <functional>
#include <string>

#include "common/training.h"

namespace examples {

struct CommonFlags {
  std::string device = "cpu";
  uint64_t seed = 0;
  int threads = 0;

  void add_to(CLI::App& app);
  /// Seeds LibTorch, and returns the device once it is known to work.
  at::Device start() const;
};

/// For a program that packs a pretrained model's weights.
void add_precision_flag(CLI::App& app, std::string& precision);

/// The options' present values are the flags' defaults.
void add_training_flags(CLI::App& app, TrainingOptions& options);

/// Like CLI::Range, which lets NaN through.
CLI::Validator number_within(double low, double high);

/// Parses the flags, and runs `body` under exit_status_of.
int run_program(CLI::App& app, int argc, char** argv, const std::function<int()>& body);

}  // namespace examples

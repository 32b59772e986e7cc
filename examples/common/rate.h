#pragma once

#include <fmt/format.h>

#include <chrono>
#include <cstdint>

#include "io/exit_status.h"

namespace examples {

/// Counts a program's output tokens and the time that they took, for the benchmarks to read.
class Rate {
 public:
  void start() { start_ = std::chrono::steady_clock::now(); }
  void stop() { elapsed_ += std::chrono::steady_clock::now() - start_; }
  void report() const {
    write_message(fmt::format("{} tokens in {:.3f} s\n", tokens, elapsed_.count()));
  }

  int64_t tokens = 0;

 private:
  std::chrono::steady_clock::time_point start_;
  std::chrono::duration<double> elapsed_{};
};

}  // namespace examples

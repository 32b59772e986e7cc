#pragma once

#include <string>
#include <variant>
#include <vector>

#include "operators/cases/cases.h"
#include "operators/measure/measure.h"

namespace attnops::bench {

struct Settings {
  std::vector<Case> cases;
  std::vector<Dtype> dtypes{Dtype::Float32};
  std::vector<Mode> modes{Mode::Forward, Mode::Train};
  std::vector<Layout> layouts{Layout::Bhld};
  int threads = 2;
  Method method;
  /// Measures memory in training instead of timing.
  bool memory = false;
  /// Models the call on `threads` threads instead of timing it on them.
  bool scaling = false;
  /// The cases are random draws.
  bool sweep = false;
  std::string json_path;
  std::string markdown_path;
};

/// The settings, or the status to exit with once the help or a usage error has been printed.
/// Throws std::invalid_argument on values that are valid alone but not together, or unknown cases.
std::variant<Settings, int> parse_command_line(int argc, char** argv);

}  // namespace attnops::bench

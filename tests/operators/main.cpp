// Takes GoogleTest's flags, those of flags.h, and --cpu_path=NAME or --device=NAME to choose the
// kernels under test.
#include <ATen/Context.h>
#include <gtest/gtest.h>

#include <iostream>
#include <string>
#include <string_view>

#include "attnops/attention.h"
#include "cpu/paths.h"
#include "operators/flags.h"
#include "support/device.h"

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  constexpr int kBadUsage = 2;

  // Before GoogleTest starts, since it then lists the seeds.
  for (int i = 1; i < argc; ++i) {
    const std::string_view argument = argv[i];
    const std::string value(argument.substr(argument.find('=') + 1));
    if (argument.starts_with("--cpu_path=")) {
      if (!attnops::cpu::use_path(value)) {
        std::cout << "Skipped: this CPU has no path named " << value << '\n';
        return kSkipped;
      }
    } else if (argument.starts_with("--device=")) {
      attnops::test::tested_device = at::Device(value);
      attnops::test::always_copies = true;
      if (attnops::test::tested_device.is_cuda() && !at::hasCUDA()) {
        std::cout << "Skipped: there is no GPU\n";
        return kSkipped;
      }
    } else if (argument.starts_with("--first_seed=")) {
      attnops::test::seed_range.first = std::stoull(value);
    } else if (argument.starts_with("--seed_count=")) {
      attnops::test::seed_range.count = std::stoull(value);
    } else if (!argument.starts_with("--gtest_") && argument != "--help") {
      std::cerr << "Unknown argument " << argument << '\n';
      return kBadUsage;
    }
  }
  std::cout << attnops::build_info() << '\n';
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}

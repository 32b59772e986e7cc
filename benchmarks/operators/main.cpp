#include <cstdlib>
#include <fstream>
#include <iostream>
#include <stdexcept>

#include "common/resident_memory.h"
#include "operators/command_line.h"
#include "operators/measure/measure.h"
#include "operators/report/json_report.h"
#include "operators/report/table.h"

namespace attnops::bench {
namespace {

void write_if_named(const std::string& path, const std::string& text) {
  if (!path.empty() && !(std::ofstream(path) << text << std::flush)) {
    throw std::runtime_error("cannot write to '" + path + "'");
  }
}

std::vector<Setup> setups_of(const Case& bench_case, const Settings& settings) {
  const std::vector<Mode> modes =
      bench_case.only_mode ? std::vector{*bench_case.only_mode} : settings.modes;
  std::vector<Setup> setups;
  for (const Dtype dtype : settings.dtypes) {
    for (const Mode mode : modes) {
      for (const Layout layout : settings.layouts) {
        setups.push_back({dtype, mode, layout});
      }
    }
  }
  return setups;
}

/// Fails if a row could not be measured. A missed target is a finding, not a failure.
int run_benchmark(const Settings& settings) {
  if (settings.memory) {
    stop_allocator_caching();
  } else {
    settle_allocator();
  }
  const Machine machine = start_threads(settings.threads);
  const Table table = settings.memory ? Table::for_memory() : Table::for_speed(settings.method);
  std::vector<Row> rows;
  // Saving from the start and after each row finds a bad path early, and survives an interruption.
  const auto save = [&] {
    write_if_named(settings.json_path, json_report(machine, rows));
    write_if_named(settings.markdown_path, table.markdown(machine, rows));
  };
  save();
  std::cout << table.text_header(machine) << std::flush;

  int status = EXIT_SUCCESS;
  for (const Case& bench_case : settings.cases) {
    for (const Setup& setup : setups_of(bench_case, settings)) {
      try {
        rows.push_back(settings.memory
                           ? measure_memory(bench_case, setup)
                           : measure_speed(bench_case, setup, settings.method, machine));
      } catch (const std::exception& error) {
        rows.push_back({.name = bench_case.name,
                        .problem = bench_case.problem,
                        .setup = setup,
                        .note = std::string("failed: ") + error.what()});
        status = EXIT_FAILURE;
      }
      std::cout << table.text_row(rows.back()) << std::flush;
      save();
    }
  }
  std::cout << summary_of(rows);
  return status;
}

}  // namespace
}  // namespace attnops::bench

int main(int argc, char** argv) {
  try {
    const auto parsed = attnops::bench::parse_command_line(argc, argv);
    if (const int* status = std::get_if<int>(&parsed)) {
      return *status;
    }
    return attnops::bench::run_benchmark(std::get<attnops::bench::Settings>(parsed));
  } catch (const std::exception& error) {
    std::cerr << "attnops_bench: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}

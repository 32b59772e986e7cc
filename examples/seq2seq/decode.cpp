#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdio>
#include <iostream>
#include <stdexcept>

#include "seq2seq/commands.h"
#include "seq2seq/files.h"
#include "seq2seq/model_file.h"

namespace examples::seq2seq {

int decode(const DecodeFlags& flags, const CommonFlags& common) {
  constexpr size_t kLinesPerBatch = 256;
  constexpr size_t kMapsInSvg = 16;
  Model model = ModelFile(flags.model, common.start()).model();
  const bool draws = flags.heat_map || !flags.svg.empty();
  if (draws && model.options.score == "none") {
    throw std::invalid_argument(fmt::format(
        "--heat-map and --svg need a model that attends, and {} has --score none", flags.model));
  }

  std::vector<Words> waiting;
  std::vector<Alignment> drawn;
  const auto decode_waiting = [&] {
    for (const Alignment& result : model.decode(waiting, flags.beam_size, draws)) {
      fmt::print("{}\n", fmt::join(result.output, " "));
      if (flags.heat_map && !result.source.empty()) {
        std::fflush(stdout);
        fmt::print(stderr, "{}\n", draw_as_text(result));
      }
      if (drawn.size() < kMapsInSvg && !result.source.empty()) {
        drawn.push_back(result);
      }
    }
    waiting.clear();
    if (std::fflush(stdout) != 0) {
      throw std::runtime_error("cannot write to standard output");
    }
  };

  // A malformed line gets an empty output, so that the others keep their places.
  int status = 0;
  std::ios::sync_with_stdio(false);  // or in_avail() is always 0
  std::string line;
  for (size_t line_number = 1; std::getline(std::cin, line); ++line_number) {
    Words& source = waiting.emplace_back();
    try {
      source = model.split_source(clean_line(line));
    } catch (const std::invalid_argument& error) {
      fmt::print(stderr, "seq2seq: standard input, line {}: {}\n", line_number, error.what());
      status = 1;
    }
    // Whoever waits for each answer before writing the next line gets it at once.
    if (waiting.size() == kLinesPerBatch || std::cin.rdbuf()->in_avail() <= 0) {
      decode_waiting();
    }
  }
  decode_waiting();
  if (!flags.svg.empty()) {
    write_atomically(flags.svg, draw_as_svg(drawn));
  }
  return status;
}

}  // namespace examples::seq2seq

#include "common/decoding.h"

#include <fmt/format.h>

#include <cstdio>
#include <iostream>
#include <stdexcept>

#include "common/files.h"

namespace examples {

void add_beam_flag(CLI::App& app, int64_t& beam_size) {
  app.add_option("--beam", beam_size, "The beam's width; 1 is greedy")->check(CLI::Range(1, 1024));
}

void DecodeFlags::add_to(CLI::App& app) {
  add_beam_flag(app, beam_size);
  app.add_flag("--heat-map", heat_map, "Draw each alignment on standard error");
  app.add_option("--svg", svg, "Draw the first 16 alignments in this file");
}

void write_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::runtime_error("cannot write to standard output");
  }
}

int read_lines(std::string_view program, size_t batch_size,
               const std::function<void(std::string_view)>& add,
               const std::function<void()>& answer) {
  int status = 0;
  std::ios::sync_with_stdio(false);  // or in_avail() is always 0
  std::string line;
  for (size_t line_number = 1, waiting = 0; std::getline(std::cin, line); ++line_number) {
    try {
      add(clean_line(line));
    } catch (const std::invalid_argument& error) {
      fmt::print(stderr, "{}: standard input, line {}: {}\n", program, line_number, error.what());
      status = 1;
      add("");
    }
    // Whoever waits for each answer before writing the next line gets it at once.
    if (++waiting == batch_size || std::cin.rdbuf()->in_avail() <= 0) {
      answer();
      waiting = 0;
    }
  }
  answer();
  return status;
}

int decode_lines(std::string_view program, const DecodeFlags& flags, const LineDecoder& decoder) {
  constexpr size_t kLinesPerBatch = 256;
  refuse_to_replace("/dev/stdin", flags.svg);
  std::vector<Words> waiting;
  std::vector<Alignment> drawn;
  const auto decode_waiting = [&] {
    for (const Alignment& result : decoder.decode(waiting)) {
      write_output(decoder.join(result.output) + "\n");
      if (flags.heat_map && !result.source.empty()) {
        fmt::print(stderr, "{}\n", draw_as_text(result));
      }
      if (drawn.size() < kMapsInSvg && !result.source.empty()) {
        drawn.push_back(result);
      }
    }
    waiting.clear();
  };
  const int status = read_lines(
      program, kLinesPerBatch,
      [&](std::string_view line) { waiting.push_back(decoder.split(line)); }, decode_waiting);
  if (!flags.svg.empty()) {
    write_atomically(flags.svg, draw_as_svg(drawn));
  }
  return status;
}

void copy_weights(const attnops::nn::Generated& best, int64_t row, Alignment& result) {
  for (size_t step = 0; best.alignment.defined() && step < result.output.size(); ++step) {
    const at::Tensor weights = best.alignment[row][step].cpu().contiguous();
    const float* first = weights.const_data_ptr<float>();
    result.weights.emplace_back(first, first + result.source.size());
  }
}

}  // namespace examples

#include "common/decoding.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <utility>

#include "io/input_lines.h"

namespace examples {

void add_beam_flag(CLI::App& app, int64_t& beam_size) {
  app.add_option("--beam", beam_size, "The beam's width; 1 is greedy")->check(CLI::Range(1, 1024));
}

bool is_cut(const Tokens& output, const attnops::nn::GenerationOptions& options) {
  return std::ssize(output) == options.max_tokens() &&
         (!options.rules().forced_last_tokens().empty() ||
          std::ranges::count(options.end_tokens(), output.back()) == 0);
}

void DecodeFlags::add_to(CLI::App& app) {
  add_beam_flag(app, beam_size);
  app.add_flag("--heat-map", heat_map, "Draw each alignment on standard error");
  app.add_option("--svg", svg, "Draw the first 16 alignments in this file");
}

void report_line(std::string_view program, size_t number, std::string_view message) {
  write_message(fmt::format("{}: standard input, line {}: {}\n", program, number, message));
}

int read_lines(std::string_view program, size_t batch_size,
               const std::function<void(std::string_view)>& add,
               const std::function<void(size_t)>& answer) {
  int status = 0;
  InputLines input;
  size_t number = 1;
  for (size_t first_waiting = 1; const std::optional<std::string> line = input.next(); ++number) {
    try {
      add(clean_line(*line));
    } catch (const std::invalid_argument& error) {
      report_line(program, number, error.what());
      status = 1;
      add("");
    }
    // Whoever waits for each answer before writing the next line gets it at once.
    if (number + 1 - first_waiting == batch_size || !input.has_waiting()) {
      answer(std::exchange(first_waiting, number + 1));
    }
  }
  return status;
}

int decode_lines(std::string_view program, const DecodeFlags& flags, const OutputFile& svg,
                 const LineDecoder& decoder) {
  constexpr size_t kLinesPerBatch = 256;
  std::vector<Words> waiting;
  std::vector<Alignment> drawn;
  const auto decode_waiting = [&](size_t number) {
    for (const Alignment& result : decoder.decode(std::exchange(waiting, {}))) {
      write_output(decoder.join(result.output) + "\n");
      if (result.is_cut) {
        report_line(program, number, "the output is cut at " + decoder.limit);
      }
      if (flags.heat_map && !result.source.empty()) {
        write_message(fmt::format("{}\n", draw_as_text(result)));
      }
      if (svg && drawn.size() < kMapsInSvg && !result.source.empty()) {
        drawn.push_back(result);
      }
      ++number;
    }
  };
  const int status = read_lines(
      program, kLinesPerBatch,
      [&](std::string_view line) { waiting.push_back(decoder.split(line)); }, decode_waiting);
  if (status == 0 || !drawn.empty()) {
    svg.write(draw_as_svg(drawn));
  }
  return status;
}

void copy_weights(const at::Tensor& alignment, int64_t row, Alignment& result) {
  for (size_t step = 0; alignment.defined() && step < result.output.size(); ++step) {
    const at::Tensor weights = alignment[row][step].cpu().contiguous();
    const float* first = weights.const_data_ptr<float>();
    result.weights.emplace_back(first, first + result.source.size());
  }
}

}  // namespace examples

#pragma once

#include <ATen/core/Tensor.h>

#include <CLI/CLI.hpp>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "attnops/nn/generation.h"
#include "common/heat_map.h"
#include "common/text.h"
#include "common/vocabulary.h"
#include "io/exit_status.h"
#include "io/output_file.h"

namespace examples {

void add_beam_flag(CLI::App& app, int64_t& beam_size);

/// Whether a search's output was ended by its limit, and not by the model.
bool is_cut(const Tokens& output, const attnops::nn::GenerationOptions& options);

constexpr size_t kMapsInSvg = 16;

struct DecodeFlags {
  int64_t beam_size = 1;
  bool heat_map = false;
  std::string svg;

  void add_to(CLI::App& app);
  bool draws() const { return heat_map || !svg.empty(); }
};

/// Tells of a line of standard input, on standard error.
void report_line(std::string_view program, size_t number, std::string_view message);

/// Calls `add` on each clean line of standard input, and `answer` after batch_size of them or when
/// no more are waiting, with the number of the first. A line that is malformed, or for which `add`
/// throws std::invalid_argument, gets a message and counts as empty, so that the others keep their
/// places. Returns the exit status.
int read_lines(std::string_view program, size_t batch_size,
               const std::function<void(std::string_view)>& add,
               const std::function<void(size_t)>& answer);

struct LineDecoder {
  /// Throws std::invalid_argument for a line that it cannot read.
  std::function<Words(std::string_view)> split;
  /// One result for each source. An empty source has an empty output.
  std::function<std::vector<Alignment>(const std::vector<Words>&)> decode;
  std::function<std::string(const Words&)> join;
  /// What a cut output has reached, for the warning.
  std::string limit;
};

/// Writes a line for each line of standard input, and returns the exit status.
int decode_lines(std::string_view program, const DecodeFlags& flags, const OutputFile& svg,
                 const LineDecoder& decoder);

/// Sets result.weights from one row of a search's alignment, (B, T, S), if that is defined.
void copy_weights(const at::Tensor& alignment, int64_t row, Alignment& result);

}  // namespace examples

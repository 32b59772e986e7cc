#pragma once

#include <string>
#include <vector>

#include "common/text.h"

namespace examples {

struct Alignment {
  Words source;
  Words output;
  /// A row for each output token, with a weight from 0 to 1 for each source token.
  std::vector<std::vector<float>> weights;
  /// Whether the output reached its limit before the model ended it.
  bool is_cut = false;
};

/// Lines of shaded blocks, for a terminal.
std::string draw_as_text(const Alignment& alignment);

/// One picture, with the maps side by side.
std::string draw_as_svg(const std::vector<Alignment>& alignments);

}  // namespace examples

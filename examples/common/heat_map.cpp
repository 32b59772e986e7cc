#include "common/heat_map.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace examples {
namespace {

constexpr size_t kCell = 22;
constexpr size_t kMargin = 12;

std::string escape_xml(const std::string& text) {
  std::string escaped;
  for (const char byte : text) {
    const bool is_markup = byte == '&' || byte == '<' || byte == '>';
    escaped += is_markup ? fmt::format("&#{};", int{byte}) : std::string(1, byte);
  }
  // XML has no way to write these two.
  for (const char* noncharacter : {"\xEF\xBF\xBE", "\xEF\xBF\xBF"}) {
    for (size_t at = 0; (at = escaped.find(noncharacter, at)) != std::string::npos;) {
      escaped.replace(at, 3, "\uFFFD");
    }
  }
  return escaped;
}

size_t most_bytes(const Words& labels) {
  size_t bytes = 0;
  for (const std::string& label : labels) {
    bytes = std::max(bytes, label.size());
  }
  return bytes;
}

/// Pixels enough for any label: a character is never wider than its bytes.
size_t room_for(const Words& labels) {
  constexpr size_t kLetterWidth = 9;
  return kMargin + kLetterWidth * most_bytes(labels);
}

/// The cells start at (0, 0). The labels lie above them and to their left.
std::string svg_map(const Alignment& alignment) {
  std::string svg;
  const char* placing =
      most_bytes(alignment.source) > 2 ? R"svg(rotate(-90)" dy="4)svg" : R"(" text-anchor="middle)";
  for (size_t column = 0; column < alignment.source.size(); ++column) {
    svg += fmt::format("<text transform=\"translate({},-6){}\">{}</text>\n",
                       column * kCell + kCell / 2, placing, escape_xml(alignment.source[column]));
  }
  for (size_t row = 0; row < alignment.output.size(); ++row) {
    svg += fmt::format("<text x=\"-6\" y=\"{}\" text-anchor=\"end\">{}</text>\n", row * kCell + 16,
                       escape_xml(alignment.output[row]));
    for (size_t column = 0; column < alignment.source.size(); ++column) {
      svg += fmt::format(
          "<rect x=\"{0}\" y=\"{1}\" width=\"{2}\" height=\"{2}\" fill=\"#08519c\" "
          "fill-opacity=\"{3:.2f}\" stroke=\"#ddd\"/>\n",
          column * kCell, row * kCell, kCell, alignment.weights[row][column]);
    }
  }
  return svg;
}

}  // namespace

std::string draw_as_text(const Alignment& alignment) {
  std::string text;
  // Longer labels form a staircase, which lines up whatever their widths.
  const bool are_letters = most_bytes(alignment.source) <= 1;
  std::string bars;
  for (const std::string& token : alignment.source) {
    text += are_letters ? token + " " : bars + token + "\n";
    bars += "│ ";
  }
  text += are_letters ? "\n" : "";

  constexpr std::array kShades{"· ", "░░", "▒▒", "▓▓", "██"};
  constexpr std::array kThresholds{0.1F, 0.25F, 0.45F, 0.7F};
  for (size_t row = 0; row < alignment.output.size(); ++row) {
    for (const float weight : alignment.weights[row]) {
      text += kShades[std::ranges::upper_bound(kThresholds, weight) - kThresholds.begin()];
    }
    text += " " + alignment.output[row] + "\n";
  }
  return text;
}

std::string draw_as_svg(const std::vector<Alignment>& alignments) {
  std::string maps;
  size_t width = kMargin;
  size_t height = kMargin;
  for (const Alignment& alignment : alignments) {
    const size_t left = width + room_for(alignment.output);
    const size_t top = kMargin + room_for(alignment.source);
    maps +=
        fmt::format("<g transform=\"translate({},{})\">\n{}</g>\n", left, top, svg_map(alignment));
    width = left + alignment.source.size() * kCell + kMargin;
    height = std::max(height, top + alignment.output.size() * kCell + kMargin);
  }
  return fmt::format(
      "<svg class=\"attnops\" xmlns=\"http://www.w3.org/2000/svg\" width=\"{}\" height=\"{}\" "
      "font-family=\"monospace\" font-size=\"14\">\n"
      "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}</svg>\n",
      width, height, maps);
}

}  // namespace examples

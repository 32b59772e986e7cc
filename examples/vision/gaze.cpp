#include "vision/gaze.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

namespace examples::vision {
namespace {

/// A square for each value, as opaque as the value times `gain`.
void add_squares(std::string& svg, const Plane& plane, int64_t side, const char* colour,
                 float gain) {
  fmt::format_to(std::back_inserter(svg), R"(<g fill="{}">)", colour);
  for (int64_t n = 0; n < std::ssize(plane.values); ++n) {
    if (const float opacity = plane.values[n] * gain; opacity >= 0.005F) {
      fmt::format_to(std::back_inserter(svg),
                     R"(<path d="M{0} {1}h{2}v{2}h-{2}z" opacity="{3:.2f}"/>)",
                     n % plane.columns * side, n / plane.columns * side, side, opacity);
    }
  }
  svg += "</g>\n";
}

}  // namespace

std::string draw_gazes(const Plane& image, int64_t row, int64_t column,
                       const std::vector<Gaze>& gazes) {
  constexpr int64_t kPanelSize = 180;
  constexpr int64_t kGap = 10;
  constexpr int64_t kCaption = 22;
  const int64_t width = kGap + std::ssize(gazes) * (kPanelSize + kGap);
  std::string svg = fmt::format(
      R"(<svg class="attnops" xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" font-family="sans-serif" )"
      R"(font-size="13"><rect width="{0}" height="{1}" fill="white"/><defs><g id="image">)",
      width, kCaption + kPanelSize + kGap);
  add_squares(svg, image, 1, "black", 0.6F);
  svg += "</g></defs>\n";
  for (int64_t n = 0; n < std::ssize(gazes); ++n) {
    const auto& [weights, side] = gazes[n];
    const int64_t left = kGap + n * (kPanelSize + kGap);
    const float largest = std::ranges::max(weights.values);
    fmt::format_to(
        std::back_inserter(svg),
        R"(<text x="{0}" y="15">Block {1}: at most {2:.0f}%</text>)"
        R"(<svg x="{0}" y="{3}" width="{4}" height="{4}" viewBox="0 0 {5} {6}" shape-rendering="crispEdges">)"
        R"(<use href="#image"/>)",
        left, n + 1, 100 * largest, kCaption, kPanelSize, image.columns, image.rows);
    add_squares(svg, weights, side, "red", 0.8F / largest);
    fmt::format_to(
        std::back_inserter(svg),
        R"(<circle cx="{}.5" cy="{}.5" r="0.8" fill="none" stroke="blue" stroke-width="0.3"/></svg>)"
        "\n",
        column, row);
  }
  return svg + "</svg>\n";
}

}  // namespace examples::vision

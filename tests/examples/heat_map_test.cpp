#include "common/heat_map.h"

#include <gtest/gtest.h>

namespace examples {
namespace {

TEST(HeatMap, ShadesARowForEachOutput) {
  EXPECT_EQ(draw_as_text({{"a", "x"}, {"AE", "K"}, {{0.95F, 0.05F}, {0.3F, 0.6F}}}),
            "a x \n"
            "██·  AE\n"
            "▒▒▓▓ K\n");
}

TEST(HeatMap, ReplacesWhatXmlCannotHold) {
  const std::string svg = draw_as_svg({{{"a\xEF\xBF\xBE<"}, {"\xEF\xBF\xBF"}, {{1.0F}}}});
  EXPECT_NE(svg.find(">a\uFFFD&#60;</text>"), std::string::npos) << svg;
  EXPECT_NE(svg.find(">\uFFFD</text>"), std::string::npos) << svg;
}

TEST(HeatMap, PutsEachLongLabelOverItsColumn) {
  EXPECT_EQ(draw_as_text({{"the", "cat"}, {"猫"}, {{0.2F, 0.8F}}}),
            "the\n"
            "│ cat\n"
            "░░██ 猫\n");
}

}  // namespace
}  // namespace examples

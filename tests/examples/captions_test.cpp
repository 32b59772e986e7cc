#include "transcribe/captions.h"

#include <gtest/gtest.h>

namespace examples::transcribe {
namespace {

TEST(Captions, EndAtASentenceOrAPauseAndHaveALength) {
  const std::vector<TimedWord> words{{"Mr.", 0.5, 0.7},       {"Ray", 0.7, 1.2},
                                     {"left.", 1.2, 1.9},     {"日", 1.8, 2.1},
                                     {"本", 2.1, 2.3, false}, {"Late", 3725, 3725}};
  EXPECT_EQ(as_srt(words),
            "1\n00:00:00,500 --> 00:00:01,900\nMr. Ray left.\n\n"
            "2\n00:00:01,900 --> 00:00:02,300\n日本\n\n"
            "3\n01:02:05,000 --> 01:02:05,020\nLate\n\n");
  EXPECT_EQ(as_web_vtt({}), kWebVttHeader);
}

TEST(Captions, HaveAtMostTwoLines) {
  const std::string word(30, 'a');
  EXPECT_EQ(as_srt({{word, 0, 1}, {word, 1, 2}, {word, 2, 3}}),
            "1\n00:00:00,000 --> 00:00:02,000\n" + word + "\n" + word +
                "\n\n2\n00:00:02,000 --> 00:00:03,000\n" + word + "\n\n");
}

TEST(Captions, KeepTheirTextAsText) {
  const std::vector<TimedWord> words{{R"(<i>&lt;-->{\an8})", 0, 1}};
  EXPECT_EQ(as_web_vtt(words),
            std::string(kWebVttHeader) +
                "00:00:00.000 --> 00:00:01.000\n&lt;i&gt;&amp;lt;--&gt;{\\an8}\n\n");
  EXPECT_EQ(as_srt(words),
            "1\n00:00:00,000 --> 00:00:01,000\n"
            "<\u2060i\u2060>&\u2060lt;--\u2060>{\u2060\\\u2060an8}\n\n");
}

}  // namespace
}  // namespace examples::transcribe

#include <gtest/gtest.h>
#include <sys/file.h>
#include <unistd.h>
#include <zlib.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>

#include "common/text.h"
#include "fault_of.h"
#include "io/output_file.h"

namespace examples {
namespace {

class Files : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  const std::filesystem::path folder = testing::TempDir() + "files" + std::to_string(getpid());
};

TEST_F(Files, ASaveRemovesOnlyThePartialFilesOfDeadWritersOfItsPath) {
  std::set<std::string> kept{"a.2.partial", "a.old.partial", "a.partial", "a.b.3.partial",
                             "b.1.partial"};
  for (const std::string& name : kept) {
    std::ofstream(folder / name) << "x";
  }
  std::ofstream(folder / "a.1.partial") << "x";
  std::FILE* being_written = std::fopen((folder / "a.2.partial").c_str(), "wb");
  ASSERT_EQ(flock(fileno(being_written), LOCK_EX), 0);
  OutputFile("--out", folder / "a", {"a note", ""}).write("new");
  std::fclose(being_written);

  std::set<std::string> left;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    left.insert(entry.path().filename());
  }
  kept.insert("a");
  EXPECT_EQ(left, kept);
}

TEST_F(Files, AnOutputReplacesOnlyAFileOfItsKindAndKeepsItsMode) {
  const FileKind kind{"a note", "Dear", {"Yours"}};
  const std::string path = folder / "note";
  // The mark lies across the end of the first block that is read.
  const std::string note = "Dear" + std::string((1 << 20) - 6, ' ') + "Yours";
  std::ofstream(path).flush();
  std::filesystem::create_symlink("note", folder / "link");
  for (const auto mode : {std::filesystem::perms{0600}, std::filesystem::perms{0664}}) {
    std::filesystem::permissions(path, mode);
    OutputFile("--out", folder / "link", kind).write(note);
    EXPECT_EQ(read_file(path), note);
    EXPECT_EQ(std::filesystem::status(path).permissions(), mode);
  }
  const OutputFile checked_before("--out", path, kind);
  EXPECT_EQ(fault_of([&] { const OutputFile twin("--copy", folder / "link", kind); }),
            "--copy must differ from --out, got " + (folder / "link").string());
  for (const char* other : {"Dear all", "Yours"}) {
    std::ofstream(path) << other;
    EXPECT_EQ(fault_of([&] { checked_before.write(note); }),
              "--out must not replace a file unless it is empty or a note, got " + path);
    EXPECT_EQ(read_file(path), other);
  }
}

TEST_F(Files, TextIsReadNoFurtherThanALineThatIsTooLong) {
  const std::string path = folder / "long";
  std::ofstream(path) << "a\n";
  std::filesystem::resize_file(path, 1 << 30);
  EXPECT_LT(read_text(path).size(), 2 * kMaxLineBytes);
}

TEST_F(Files, OnlyAGzipHasALimit) {
  const std::string text(200'000, '\n');
  const std::string zipped = folder / "lines.gz";
  gzFile file = gzopen(zipped.c_str(), "wb");
  gzputs(file, text.c_str());
  gzclose(file);
  std::ofstream(folder / "lines") << text;

  EXPECT_EQ(read_file(zipped, text.size()), text);
  EXPECT_EQ(read_file(folder / "lines", 10), text);
  EXPECT_EQ(
      fault_of([&] { read_file(zipped, 199'999); }),
      zipped + ": a gzipped file must unzip to at most 199999 bytes, got more. Unzip it first");
}

TEST(Lines, PastTheLimitAreRefused) {
  const std::string text = "a\n" + std::string(kMaxLineBytes + 1, '\t');
  EXPECT_TRUE(fault_of([&] {
                for_each_line(text, "wide.tsv", [](std::string_view) {});
              }).starts_with("wide.tsv:2: a line must have at most 1048576 bytes, got more"));
}

TEST(Tokens, PastTheLimitAreRefused) {
  EXPECT_EQ(split_words(std::string(kMaxWordBytes, '{')).size(), 1);
  EXPECT_EQ(fault_of([] { split_words("a " + std::string(70'000, '{')); }),
            "a word may have at most 32768 bytes, got 70000");
}

TEST(Tokens, AreSplitAtEveryKindOfSpace) {
  EXPECT_EQ(split_words("\u3000le\u00A0chat\u202F! à\u2009"), (Words{"le", "chat", "!", "à"}));
  EXPECT_EQ(split_characters("à\u00A0b"), (Words{"à", "b"}));
}

}  // namespace
}  // namespace examples

#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace examples {

/// How to know an earlier output, which is all that a program may replace.
struct FileKind {
  std::string_view name;  // such as "a table of word times"
  std::string_view start;
  /// Each of these is somewhere in the file too.
  std::vector<std::string_view> marks{};
  size_t start_offset = 0;
};

inline const FileKind kPicture{"a picture that these programs drew", R"(<svg class="attnops" )"};

/// For a format with no place for a mark, whose files could be anyone's. None is replaced.
inline const FileKind kUnmarked{};

/// A file that a flag names. Make it before any work: it throws unless the path can be written, and
/// is new, empty or an earlier output of its kind. An empty path is no file.
class OutputFile {
 public:
  OutputFile(std::string_view flag, std::string path, FileKind kind);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  explicit operator bool() const { return !path_.empty(); }

  /// Whatever interrupts it, the path holds either its old content or all of the new, with its old
  /// permissions. It also removes the partial files that killed writers of this path have left.
  /// With no file, it does nothing.
  void write(std::string_view bytes) const;

 private:
  void check() const;
  [[noreturn]] void refuse(std::string_view rule) const;

  std::string flag_, path_;
  FileKind kind_;
  std::filesystem::path target_;  // without links, since renaming would replace one
};

}  // namespace examples

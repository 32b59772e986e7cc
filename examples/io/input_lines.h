#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace examples {

/// The most bytes in a line of any input, without its end.
constexpr size_t kMaxLineBytes = size_t{1} << 20;
/// A reader keeps no more of a line than this, which is too long even without a byte-order mark
/// and a CR.
constexpr size_t kOverlongLineBytes = kMaxLineBytes + 5;

/// Standard input, a line at a time and in bounded memory. A read that fails throws.
class InputLines {
 public:
  /// Without its LF, and cut at kOverlongLineBytes. None once the input has ended.
  std::optional<std::string> next();

  /// Whether another whole line has come, so that `next` would not wait for it.
  bool has_waiting();

 private:
  /// Appends a block to what is unread, less any part of a line that was cut.
  void read_block();
  bool holds_line() const;

  std::string bytes_;
  size_t start_ = 0;  // of what is unread
  bool skips_line_ = false;
  bool has_ended_ = false;
};

}  // namespace examples

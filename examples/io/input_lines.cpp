#include "io/input_lines.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string_view>
#include <system_error>

namespace examples {
namespace {

bool has_input_within(int milliseconds) {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  return poll(&input, 1, milliseconds) > 0;
}

}  // namespace

std::optional<std::string> InputLines::next() {
  while (!has_ended_ && !holds_line()) {
    read_block();
  }
  if (start_ == bytes_.size()) {
    return std::nullopt;
  }
  const size_t end = std::min(bytes_.find('\n', start_), bytes_.size());
  std::string line = bytes_.substr(start_, std::min(end - start_, kOverlongLineBytes));
  skips_line_ = end == bytes_.size();
  start_ = std::min(end + 1, bytes_.size());
  return line;
}

bool InputLines::has_waiting() {
  while (!has_ended_ && !holds_line() && !skips_line_ && has_input_within(0)) {
    read_block();
  }
  return holds_line() || (has_ended_ && start_ < bytes_.size());
}

bool InputLines::holds_line() const {
  return bytes_.size() - start_ >= kOverlongLineBytes ||
         bytes_.find('\n', start_) != std::string::npos;
}

void InputLines::read_block() {
  std::array<char, 1 << 16> block;
  const ssize_t count = read(STDIN_FILENO, block.data(), block.size());
  if (count < 0 && errno != EINTR && errno != EAGAIN) {
    throw std::system_error(errno, std::generic_category(), "cannot read standard input");
  }
  if (count < 0) {
    has_input_within(/*milliseconds=*/-1);
    return;
  }
  has_ended_ = count == 0;
  std::string_view fresh(block.data(), count);
  if (skips_line_) {
    const size_t end = fresh.find('\n');
    skips_line_ = end == std::string_view::npos;
    fresh.remove_prefix(skips_line_ ? fresh.size() : end + 1);
  }
  bytes_.erase(0, start_).append(fresh);
  start_ = 0;
}

}  // namespace examples

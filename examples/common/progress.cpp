#include "common/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace examples {
namespace {

constexpr int kBarWidth = 20;
constexpr const char* kEraseLine = "\033[K";

bool can_redraw_a_line() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDOUT_FILENO) != 0 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

/// A line that wrapped could not be redrawn.
std::string cut_to_terminal(const std::string& line) {
  winsize size{};
  const bool is_known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return is_known ? line.substr(0, size.ws_col - 1) : line;
}

}  // namespace

std::string as_clock_time(double seconds) {
  const int64_t whole = std::llround(seconds);
  return fmt::format("{}:{:02}", whole / 60, whole % 60);
}

ProgressReport::ProgressReport(double share, double seconds)
    : has_bar_(can_redraw_a_line()), start_{share, seconds}, last_shown_(start_) {}

ProgressReport::~ProgressReport() {
  std::fflush(stdout);
}

bool ProgressReport::is_due(Moment now) const {
  const double waited = now.seconds - last_shown_.seconds;
  const bool passed_a_tenth = std::floor(10 * now.share) > std::floor(10 * last_shown_.share);
  return passed_a_tenth || waited >= (has_bar_ ? 0.5 : 60);
}

void ProgressReport::record_step(double share, double seconds, int64_t step, double loss) {
  const Moment now{std::min(share, 1.0), seconds};
  steps_ += 1;
  loss_sum_ += loss;
  if (!is_due(now)) {
    return;
  }
  const bool is_done = now.share == 1;
  std::string line =
      fmt::format("{:3}%  step {:5}  loss {:6.3f}  {}", static_cast<int>(100 * now.share), step,
                  loss_sum_ / static_cast<double>(steps_), as_clock_time(seconds));
  if (!is_done) {
    const double pace = (seconds - start_.seconds) / (now.share - start_.share);
    line += fmt::format(", {} left", as_clock_time(pace * (1 - now.share)));
  }
  if (has_bar_) {
    const std::string filled(static_cast<size_t>(kBarWidth * now.share), '#');
    line = cut_to_terminal(fmt::format("[{:.<{}}] {}", filled, kBarWidth, line));
  }
  const bool will_redraw = has_bar_ && !is_done;
  fmt::print("{}{}", line, will_redraw ? '\r' : '\n');
  std::fflush(stdout);
  if (will_redraw) {
    // This waits in the stream's buffer, and so erases the bar just before whatever comes next.
    std::fputs(kEraseLine, stdout);
  }
  last_shown_ = now;
  steps_ = 0;
  loss_sum_ = 0;
}

}  // namespace examples

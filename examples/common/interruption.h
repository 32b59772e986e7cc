#pragma once

#include <csignal>

namespace examples {

/// While it lives, Ctrl-C and SIGTERM only leave a note, so that the work so far can be saved.
class Interruption {
 public:
  Interruption() {
    handle_with([](int number) { received = number; });
  }
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption() { handle_with(SIG_DFL); }

  /// The signal's number, or 0.
  static int signal() { return received; }
  /// As a shell reports a signal. Where only another process got one, it counts as SIGTERM.
  static int exit_status() { return 128 + (received != 0 ? received : SIGTERM); }

 private:
  static void handle_with(void (*handler)(int)) {
    std::signal(SIGINT, handler);
    std::signal(SIGTERM, handler);
  }

  static inline volatile std::sig_atomic_t received = 0;
};

}  // namespace examples

#include "io/exit_status.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <system_error>

namespace examples {

int exit_status_of(std::string_view program, const std::function<int()>& body) try {
  // The next file that is opened would take its place, and get what is printed.
  if (fcntl(STDOUT_FILENO, F_GETFD) < 0) {
    throw std::runtime_error("cannot write to standard output: it is closed");
  }
  const int status = body();
  write_output("");
  return status;
} catch (const std::exception& error) {
  // LibTorch's errors go on with a stack trace.
  const std::string_view text = error.what();
  const std::string_view message = text.substr(0, text.find("\nException raised from "));
  write_message(fmt::format("{}: {}\n", program, message));
  return EXIT_FAILURE;
}

void write_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
  if (std::ferror(stdout) != 0) {
    throw std::runtime_error("cannot write to standard output: an earlier write has failed");
  }
}

void write_message(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace examples

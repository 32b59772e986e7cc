#pragma once

#include <functional>
#include <string_view>

namespace examples {

/// Runs a program's whole `main`, and gives its exit status. An exception, or standard output that
/// could not be written, gives a message that starts with the program's name, and status 1.
int exit_status_of(std::string_view program, const std::function<int()>& body);

/// Writes to standard output at once, or throws.
void write_output(std::string_view text);

/// Writes to standard error. If that fails, the work still goes on.
void write_message(std::string_view text);

}  // namespace examples

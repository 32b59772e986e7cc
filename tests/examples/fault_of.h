#pragma once

#include <exception>
#include <functional>
#include <string>

namespace examples {

/// The message of what `action` throws.
inline std::string fault_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace examples

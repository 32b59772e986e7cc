#pragma once

#include <string>

namespace attnops::models::detail {

/// All of a file's bytes. Throws std::runtime_error, with the path, past 1 GiB or on any failure.
std::string read_file(const std::string& path);

}  // namespace attnops::models::detail

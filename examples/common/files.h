#pragma once

#include <string>
#include <string_view>

namespace examples {

/// Whatever interrupts it, the path holds either its old content or all of the new. It also
/// removes the partial files that killed writers of this path have left.
void write_atomically(const std::string& path, std::string_view bytes);

/// Throws unless the file that `flag` names is in a folder that exists. An empty path is no file.
void check_output(std::string_view flag, const std::string& path);

/// Throws if the two paths name one file.
void refuse_to_replace(const std::string& input, const std::string& output);

}  // namespace examples

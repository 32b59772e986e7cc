#pragma once

#include <string>
#include <string_view>

namespace examples {

/// Whatever interrupts it, the path holds either its old content or all of the new. It also
/// removes the partial files that killed writers of this path have left.
void write_atomically(const std::string& path, std::string_view bytes);

}  // namespace examples

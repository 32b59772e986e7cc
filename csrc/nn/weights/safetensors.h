#pragma once

#include <filesystem>

#include "attnops/nn/state_dict.h"

namespace attnops::nn::detail {

/// Reads one file, or all that an index in JSON names. It checks every header first.
StateDict read_safetensors(const std::filesystem::path& path, bool is_index);

}  // namespace attnops::nn::detail

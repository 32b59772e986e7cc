#pragma once

#include <filesystem>

#include "attnops/nn/state_dict.h"
#include "nn/checks.h"

namespace attnops::nn::detail {

/// Opens one file, or all that an index in JSON names, and checks every header.
StoredWeights open_safetensors(const Checks& checks, const std::filesystem::path& path,
                               bool is_index);

}  // namespace attnops::nn::detail

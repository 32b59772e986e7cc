#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "attnops/nn/state_dict.h"

namespace attnops::models::detail {

/// By their paths within a folder.
using Files = std::map<std::string, std::string>;

/// Refuses a folder that save_folder may not, or cannot, write.
void check_target(const std::string& folder, const Files& files, bool overwrite);

/// Writes the files and model.safetensors beside `folder`, and then moves them into its place.
void save_folder(const std::string& folder, const Files& files, const nn::StoredWeights& weights,
                 at::ScalarType dtype, bool overwrite);

}  // namespace attnops::models::detail

#include "nn/weights/safetensors.h"

namespace attnops::nn::detail {

StoredWeights open_safetensors(const Checks& checks, const std::filesystem::path& path,
                               bool /*is_index*/) {
  checks.require(false, path.string(),
                 " is a safetensors checkpoint, and this build cannot read those. Install the "
                 "package nlohmann_json, and build attnops again");
  return {};
}

}  // namespace attnops::nn::detail

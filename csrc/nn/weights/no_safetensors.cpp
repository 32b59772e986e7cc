#include "nn/checks.h"
#include "nn/weights/safetensors.h"

namespace attnops::nn::detail {

StateDict read_safetensors(const std::filesystem::path& path, bool /*is_index*/) {
  Checks("read_state_dict")
      .require(false, path.string(),
               " is a safetensors checkpoint, and this build cannot read those. Install the "
               "package nlohmann_json, and build attnops again");
  return {};
}

}  // namespace attnops::nn::detail

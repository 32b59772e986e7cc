#pragma once

#include <torch/nn/module.h>

#include <map>
#include <string>

#include "attnops/export.h"

namespace attnops::nn {

using StateDict = std::map<std::string, at::Tensor>;

/// Reads a safetensors file, the `*.index.json` of a sharded checkpoint, a Hugging Face folder that
/// holds either, or what Python wrote with `torch.save(dict(model.state_dict()), path)`. Each
/// tensor keeps its dtype. Safetensors needs a build that found nlohmann_json.
ATTNOPS_API StateDict read_state_dict(const std::string& path);

/// Sets each parameter and buffer NAME of the module to weights[prefix + NAME], keeping its dtype
/// and device. If any is missing or misshapen, or a weight under the prefix has no place, it names
/// them all in a c10::Error and changes nothing.
ATTNOPS_API void load_state_dict(torch::nn::Module& module, const StateDict& weights,
                                 const std::string& prefix = "");

}  // namespace attnops::nn

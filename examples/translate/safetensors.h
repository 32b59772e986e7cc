#pragma once

#include <string>

#include "attnops/nn/state_dict.h"

namespace examples::translate {

/// Reads a file of float32, float16 or bfloat16 tensors. Throws, with the path, if it is damaged.
attnops::nn::StateDict read_safetensors(const std::string& path);

}  // namespace examples::translate

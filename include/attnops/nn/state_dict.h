#pragma once

#include <torch/nn/module.h>

#include <concepts>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attnops/export.h"
#include "attnops/nn/storable.h"

namespace attnops::nn {

using StateDict = std::map<std::string, at::Tensor>;

/// A weight that is read only when it is wanted, and anew each time.
struct StoredWeight {
  std::vector<int64_t> shape;
  std::function<at::Tensor()> read;
};

using StoredWeights = std::map<std::string, StoredWeight>;

/// Reads a safetensors file, the `*.index.json` of a sharded checkpoint, a Hugging Face folder that
/// holds either, or what Python wrote with `torch.save(dict(model.state_dict()), path)`. Each
/// tensor keeps its dtype. Safetensors needs a build that found nlohmann_json.
ATTNOPS_API StateDict read_state_dict(const std::string& file_or_folder);

/// Takes the same paths, but for torch.save's files, and reads only the headers. The files stay
/// open for as long as one of their weights is held.
ATTNOPS_API StoredWeights open_safetensors(const std::string& file_or_folder);

/// Sets each parameter and buffer NAME of the module to weights[prefix + NAME], keeping its dtype
/// and device. If any is missing or misshapen, or a weight under the prefix has no place, it names
/// them all in a c10::Error and changes nothing.
ATTNOPS_API void load_state_dict(torch::nn::Module& module, const StateDict& weights,
                                 const std::string& prefix = "");

/// Does what load_state_dict, eval() and pack_weights do, one weight at a time, and keeps each
/// packed matrix only in its packed form. Reading such a parameter is an error until
/// restore_weights has brought it back. Returns the packed bytes.
///
/// If a `read` or packing fails, the module is left partly loaded, and must be loaded again.
ATTNOPS_API int64_t load_for_inference(torch::nn::Module& module, const StoredWeights& weights,
                                       std::string_view precision = "float32",
                                       const std::string& prefix = "");

namespace detail {
ATTNOPS_API void run_without_random_fills(const std::function<void()>& build);
}  // namespace detail

/// Holder(arguments...), without the random values of its weights, which cost time and memory. They
/// hold whatever was in their memory, so load all of them before any other use. It takes only
/// attnops's modules, since another might draw numbers that loading does not replace.
template <typename Holder, typename... Arguments>
  requires std::derived_from<typename Holder::ContainedType, detail::OwnsParts>
Holder skip_init(Arguments&&... arguments) {
  Holder module(nullptr);
  detail::run_without_random_fills([&] { module = Holder(std::forward<Arguments>(arguments)...); });
  return module;
}

}  // namespace attnops::nn

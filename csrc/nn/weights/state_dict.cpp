#include "attnops/nn/state_dict.h"

#include <c10/util/StringUtil.h>
#include <torch/serialize.h>

#include <fstream>
#include <iterator>
#include <vector>

#include "nn/checks.h"
#include "nn/parts.h"
#include "nn/weights/packed_weights.h"
#include "nn/weights/running_parameters.h"
#include "nn/weights/safetensors.h"

namespace attnops::nn {
namespace {

/// Says what a file is, if it is one of those that are often mistaken for a state dict.
std::string other_kind_of(const std::vector<char>& file) {
  const std::string_view bytes(file.data(), file.size());
  if (bytes.starts_with("PK") && bytes.rfind("/constants.pkl") != bytes.npos) {
    return "an archive from C++'s torch::save or from TorchScript. Read it with torch::load or "
           "torch::jit::load";
  }
  return "";
}

/// Its header follows that header's size, in 8 bytes.
bool starts_as_safetensors(const std::string& path) {
  std::array<char, 9> start{};
  return std::filesystem::is_regular_file(path) &&
         std::ifstream(path, std::ios::binary).read(start.data(), start.size()) && start[7] == 0 &&
         start[8] == '{';
}

}  // namespace

StateDict read_state_dict(const std::string& path) {
  constexpr detail::Checks kChecks("read_state_dict");
  if (std::error_code unknown; std::filesystem::is_directory(path, unknown)) {
    const std::string whole = std::filesystem::path(path) / "model.safetensors";
    const std::string index = whole + ".index.json";
    return read_state_dict(
        !std::filesystem::exists(whole) && std::filesystem::exists(index) ? index : whole);
  }
  std::ifstream file(path, std::ios::binary);
  kChecks.require(file.is_open(), "cannot open ", path);
  // torch.save's files start with "PK", whatever they are called.
  const bool is_index = path.ends_with(".json") && file.peek() != 'P';
  if (is_index || starts_as_safetensors(path) ||
      (path.ends_with(".safetensors") && file.peek() != 'P')) {
    return detail::read_safetensors(path, is_index);
  }
  StateDict weights;
  std::vector<char> bytes;
  try {
    bytes.assign(std::istreambuf_iterator<char>(file), {});
    for (const auto& entry : torch::pickle_load(bytes).toGenericDict()) {
      weights.emplace(entry.key().toStringRef(), entry.value().toTensor());
    }
  } catch (const std::exception& error) {
    const std::string kind = other_kind_of(bytes);
    kChecks.require(kind.empty(), path, " must hold a dict from Python's torch.save, got ", kind);
    // LibTorch's reader cannot build the OrderedDict that state_dict() itself returns.
    const std::string_view cause = error.what();
    kChecks.require(false, path, " must hold a plain dict of tensors, as written by ",
                    "torch.save(dict(model.cpu().state_dict()), path). LibTorch said: ",
                    cause.substr(0, cause.find('\n')));
  }
  return weights;
}

void load_state_dict(torch::nn::Module& module, const StateDict& weights,
                     const std::string& prefix) {
  detail::check_tree(module);
  detail::check_loadable("load_state_dict", module);
  auto places = module.named_parameters();
  places.update(module.named_buffers());

  std::vector<std::string> faults;
  for (const auto& place : places) {
    const std::string name = prefix + place.key();
    const auto found = weights.find(name);
    if (found == weights.end() || !found->second.defined()) {
      faults.push_back(name + " is missing");
    } else if (found->second.sizes() != place->sizes()) {
      faults.push_back(
          c10::str(name, " must have shape ", place->sizes(), ", got ", found->second.sizes()));
    }
  }
  for (const auto& [name, weight] : weights) {
    if (name.starts_with(prefix) && !places.contains(name.substr(prefix.size()))) {
      faults.push_back(name + " has no place in the module");
    }
  }
  detail::Checks("load_state_dict").require(faults.empty(), c10::Join("; ", faults));

  detail::drop_packed_weights(module);
  const at::NoGradGuard no_grad;
  for (auto& place : places) {
    place->copy_(weights.at(prefix + place.key()));
  }
}

}  // namespace attnops::nn

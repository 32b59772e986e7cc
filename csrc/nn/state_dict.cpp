#include "attnops/nn/state_dict.h"

#include <c10/util/StringUtil.h>
#include <torch/serialize.h>

#include <fstream>
#include <iterator>
#include <vector>

#include "nn/checks.h"

namespace attnops::nn {
namespace {

/// Says what a file is, if it is one of those that are often mistaken for a state dict.
std::string other_kind_of(const std::vector<char>& file) {
  const std::string_view bytes(file.data(), file.size());
  constexpr size_t kHeaderStart = 8;  // after the header's size
  if (bytes.size() > kHeaderStart && bytes[kHeaderStart] == '{' && bytes[kHeaderStart - 1] == 0) {
    return "a safetensors file. Convert it in Python, after safetensors.torch.load_file";
  }
  if (bytes.starts_with("PK") && bytes.rfind("/constants.pkl") != bytes.npos) {
    return "an archive from C++'s torch::save or from TorchScript. Read it with torch::load or "
           "torch::jit::load";
  }
  return "";
}

}  // namespace

StateDict read_state_dict(const std::string& path) {
  constexpr detail::Checks kChecks("read_state_dict");
  std::ifstream file(path, std::ios::binary);
  kChecks.require(file.is_open(), "cannot open ", path);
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

  const at::NoGradGuard no_grad;
  for (auto& place : places) {
    place->copy_(weights.at(prefix + place.key()));
  }
}

}  // namespace attnops::nn

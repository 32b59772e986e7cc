// Reads weights from files.
#include "attnops/nn/state_dict.h"

#include <torch/serialize.h>

#include <fstream>
#include <iterator>
#include <vector>

#include "nn/checks.h"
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

/// A Hugging Face folder stands for its weights.
std::string file_named_by(const std::string& path) {
  if (std::error_code unknown; !std::filesystem::is_directory(path, unknown)) {
    return path;
  }
  const std::string whole = std::filesystem::path(path) / "model.safetensors";
  const std::string index = whole + ".index.json";
  return !std::filesystem::exists(whole) && std::filesystem::exists(index) ? index : whole;
}

}  // namespace

StateDict read_state_dict(const std::string& file_or_folder) {
  constexpr detail::Checks kChecks("read_state_dict");
  const std::string path = file_named_by(file_or_folder);
  std::ifstream file(path, std::ios::binary);
  kChecks.require(file.is_open(), "cannot open ", path);
  StateDict weights;
  // torch.save's files start with "PK", whatever they are called.
  const bool is_index = path.ends_with(".json") && file.peek() != 'P';
  if (is_index || starts_as_safetensors(path) ||
      (path.ends_with(".safetensors") && file.peek() != 'P')) {
    for (const auto& [name, stored] : detail::open_safetensors(kChecks, path, is_index)) {
      weights[name] = stored.read();
    }
    return weights;
  }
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

StoredWeights open_safetensors(const std::string& file_or_folder) {
  constexpr detail::Checks kChecks("open_safetensors");
  const std::string file = file_named_by(file_or_folder);
  kChecks.require(std::ifstream(file).is_open(), "cannot open ", file);
  return detail::open_safetensors(kChecks, file, file.ends_with(".json"));
}

}  // namespace attnops::nn

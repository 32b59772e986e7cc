#pragma once

#include <torch/arg.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <memory>
#include <string>

#include "attnops/export.h"
#include "attnops/models/tokenizer.h"

// Models from Hugging Face folders. A setting or a weight that could change a result is applied, or
// else refused by name.
namespace attnops::models {
namespace detail {
class Checkpoint;
struct Origin;
}  // namespace detail

/// Which class loads a folder.
enum class ModelKind : uint8_t { kTextToText, kSpeechToText, kTextGenerator, kTextEncoder };

ATTNOPS_API ModelKind kind_of(const std::string& folder);

/// A network is loaded in float32 and in eval mode. On the CPU it is packed, until `train()`.
struct LoadOptions {
  TORCH_ARG(at::Device, device) = at::kCPU;
  /// As for pack_weights.
  TORCH_ARG(std::string, precision) = "float32";
  /// Keeps only the packed copy of each matrix, as load_for_inference does.
  TORCH_ARG(bool, for_inference) = false;
};

/// What a model is given, and what it should write, with its end token.
struct Example {
  Tokens input, output;
};

/// What all the kinds have. A copy shares its network with the original, as a module holder does.
class ATTNOPS_API Pretrained {
 public:
  virtual ~Pretrained() = default;

  /// Writes a folder that transformers loads, with any adapters merged. Whatever interrupts it,
  /// that path never holds a part of a model. The folder must be new or empty. With `overwrite`, it
  /// may hold files of the names that this writes.
  void save(const std::string& folder, bool overwrite = false) const;
  /// Throws now what `save` would throw about that folder.
  void check_can_save(const std::string& folder, bool overwrite = false) const;

  /// The model_type of its config.json, such as "t5".
  const std::string& family() const { return family_; }

  Tokenizer tokenizer;

 protected:
  explicit Pretrained(const detail::Checkpoint& file);

  /// Fills the network, once all that belongs to it has been read from the file.
  void finish_loading(detail::Checkpoint& file, torch::nn::Module& network,
                      const LoadOptions& options);

  /// In training mode, refuses a checkpoint that asks for a way to train that the network lacks.
  void check_can_train() const;

 private:
  virtual const torch::nn::Module& module() const = 0;

  std::string family_;
  std::shared_ptr<const detail::Origin> origin_;
};

}  // namespace attnops::models

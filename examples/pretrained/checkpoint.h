#pragma once

#include <optional>
#include <string>

#include "attnops/nn/layer_options.h"
#include "attnops/nn/state_dict.h"
#include "pretrained/generation_settings.h"

namespace examples {

/// The one reader of a Hugging Face folder. A loader takes what it knows of the settings and the
/// weights, and gets its state dict from `finish`, which refuses whatever it has left. So nothing
/// that could change a result is dropped because a loader did not think of it.
///
/// Each weight is checked as it is taken, and so before a model of the configuration's size is
/// allocated.
class Checkpoint {
 public:
  explicit Checkpoint(const std::string& folder);

  bool has(const std::string& name) { return weights().contains(name); }
  /// Removes a weight, which must have this shape and be finite.
  at::Tensor take(const std::string& name, at::IntArrayRef shape);
  /// Removes a weight that may repeat `original`, to which the model ties it.
  void take_copy(const std::string& name, const at::Tensor& original);
  /// Removes an output matrix, and gives it unless it only repeats the embeddings.
  at::Tensor take_output(const std::string& name, const at::Tensor& embeddings, bool is_tied);
  /// For the weights that a family stores but never reads. `names` is as for Settings::pass_over.
  void pass_over(std::string_view names);

  /// Gives a weight its name in our module.
  const at::Tensor& put(const std::string& ours, at::Tensor weight);
  /// Takes THEIRS.weight as OURS.weight, which it returns, and on request the bias too.
  at::Tensor rename(const std::string& theirs, const std::string& ours, at::IntArrayRef shape,
                    bool with_bias);

  struct Contents {
    attnops::nn::StateDict weights;  // all that were put
    GenerationSettings search;
  };
  /// Refuses a setting that has not been read, and a weight that has not been taken.
  Contents finish(int64_t vocab_size);

  /// config.json.
  const Settings config;
  /// generation_config.json. As in transformers, it is config.json only if there is no such file.
  const Settings generation;

 private:
  /// They are read once the settings that come first have been accepted.
  attnops::nn::StateDict& weights();

  bool has_generation_file_;
  std::string path_;  // of the weights
  std::optional<attnops::nn::StateDict> theirs_;
  attnops::nn::StateDict ours_;
};

/// By transformers' names.
attnops::nn::Activation activation_in(const Settings& config, const std::string& name,
                                      const std::string& otherwise);

}  // namespace examples

#pragma once

#include <optional>
#include <string>

#include "attnops/nn/layer_options.h"
#include "pretrained/generation_settings.h"
#include "pretrained/weights.h"

namespace examples {

/// The one reader of a Hugging Face folder. A loader takes what it knows of the settings and the
/// weights, and gets its state dict from `finish`, which refuses whatever it has left. So nothing
/// that could change a result is dropped because a loader did not think of it.
///
/// Each weight's shape is checked as it is taken, and so before a model of the configuration's size
/// is allocated. Its values are read, and checked, only as they go into the model.
class Checkpoint {
 public:
  explicit Checkpoint(const std::string& folder);

  bool has(const std::string& name) { return weights().contains(name); }
  /// Removes a weight, which must have this shape and be finite.
  Weight take(const std::string& name, at::IntArrayRef shape);
  /// Removes a weight that may repeat `original`, to which the model ties it.
  void take_copy(const std::string& name, const Weight& original);
  /// Removes an output matrix, and gives it unless it only repeats the embeddings.
  std::optional<Weight> take_output(const std::string& name, const Weight& embeddings,
                                    bool is_tied);
  /// For the weights that a family stores but never reads. `names` is as for Settings::pass_over.
  void pass_over(std::string_view names);

  /// Gives a weight its name in our module.
  const Weight& put(const std::string& ours, Weight weight);
  /// Takes THEIRS.weight as OURS.weight, which it returns, and on request the bias too.
  Weight rename(const std::string& theirs, const std::string& ours, at::IntArrayRef shape,
                bool with_bias);

  struct Contents {
    attnops::nn::StoredWeights weights;  // all that were put
    GenerationSettings search;
  };
  /// Refuses a setting that has not been read, and a weight that has not been taken.
  Contents finish(int64_t vocab_size);

  /// config.json.
  const Settings config;
  /// generation_config.json. As in transformers, it is config.json only if there is no such file.
  const Settings generation;

 private:
  /// They are opened once the settings that come first have been accepted.
  attnops::nn::StoredWeights& weights();

  bool has_generation_file_;
  std::string path_;  // of the weights
  std::optional<attnops::nn::StoredWeights> theirs_;
  attnops::nn::StoredWeights ours_;
};

/// By transformers' names.
attnops::nn::Activation activation_in(const Settings& config, const std::string& name,
                                      const std::string& otherwise);

}  // namespace examples

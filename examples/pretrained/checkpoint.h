#pragma once

#include <string>

#include "attnops/nn/layer_options.h"
#include "attnops/nn/state_dict.h"
#include "pretrained/settings.h"

namespace examples {

/// Gives a Hugging Face folder's weights our modules' names. Each is checked as it is taken, and so
/// before a model of the configuration's size is allocated.
class Checkpoint {
 public:
  explicit Checkpoint(const std::string& folder);

  bool has(const std::string& name) const { return theirs_.contains(name); }
  /// Removes a weight, which must have this shape and be finite.
  at::Tensor take(const std::string& name, at::IntArrayRef shape);
  /// For a weight that the model does not read.
  void discard(const std::string& name) { theirs_.erase(name); }
  /// Removes an output matrix, and gives it unless it only repeats the embeddings.
  at::Tensor take_output(const std::string& name, const at::Tensor& embeddings, bool is_tied);

  /// Takes THEIRS.weight as OURS.weight, and on request the bias too.
  void rename(const std::string& theirs, const std::string& ours, at::IntArrayRef shape,
              bool with_bias);

  /// Refuses a weight that has not been taken.
  void finish() const;

  /// For messages.
  const std::string path;
  attnops::nn::StateDict converted;

 private:
  attnops::nn::StateDict theirs_;
};

/// By transformers' names.
attnops::nn::Activation activation_in(const Settings& config, const std::string& name,
                                      const std::string& otherwise);

}  // namespace examples

#pragma once

#include <ATen/core/Dict.h>

#include <string>
#include <utility>
#include <vector>

#include "archive/described_models.h"

namespace attnops::archive {

/// An archive's parameters, under the names that its model has for them.
using Parameters = c10::Dict<std::string, at::Tensor>;

/// The described model, packed, whose parameters share their memory with an archive's.
///
/// Nobody asked for this packing, so it only reads the parameters. Watching them for writes would
/// move them under a pointer that the user holds, or under another thread's `forward`.
class BoundModel {
 public:
  BoundModel(const Description& description, const Parameters& parameters);

  /// False once a parameter has been moved or replaced, or a packed one has other values.
  bool is_current(const Parameters& parameters) const;

  Model model;

 private:
  torch::OrderedDict<std::string, at::Tensor> aliases_;
  /// Each packed matrix, with its fingerprint. The model reads all other weights where they lie.
  std::vector<std::pair<at::Tensor, uint64_t>> packed_;
  /// False if a mode or a transform kept the weights from being packed.
  bool could_pack_ = false;
};

}  // namespace attnops::archive

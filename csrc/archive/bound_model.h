#pragma once

#include <ATen/core/Dict.h>

#include <optional>
#include <set>
#include <string>

#include "archive/described_models.h"

namespace attnops::archive {

/// An archive's parameters, under the names that its model has for them.
using Parameters = c10::Dict<std::string, at::Tensor>;

/// The described model, packed, whose parameters share their memory with an archive's.
class BoundModel {
 public:
  BoundModel(const Description& description, const Parameters& parameters);

  /// False once a parameter has been moved or replaced, or a packed one has been written.
  bool is_current(const Parameters& parameters);

  Model model;

 private:
  torch::OrderedDict<std::string, at::Tensor> aliases_;
  /// The parameters that the model has copies of, since packing could not follow their writes.
  std::set<std::string> copied_;
  /// Unset if a mode or a transform kept the weights from being packed.
  std::optional<int64_t> packed_bytes_;
};

}  // namespace attnops::archive

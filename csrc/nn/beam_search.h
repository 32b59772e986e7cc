#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "attnops/nn/cache.h"
#include "attnops/nn/search.h"

namespace attnops::nn::detail {

/// A model and its cache, of N = B * beam_size rows.
struct Stepper {
  /// tokens (N, 1) -> logits (N, 1, V), and weights (N, 1, S) if the search wants the alignment.
  std::function<Attended(const at::Tensor&)> step;
  std::function<void(const at::Tensor&)> reorder;
};

/// torchscript/search_script.cpp holds the same search in TorchScript.
Generated beam_search(const Stepper& model, const at::Tensor& source, const SearchOptions& options);

}  // namespace attnops::nn::detail

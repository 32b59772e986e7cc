#pragma once

#include "attnops/nn/generation.h"
#include "attnops/nn/search.h"

namespace attnops::nn::detail {

/// An encoder-decoder's `generate`. torchscript/search_script.cpp holds it in TorchScript.
Generated search_for_best(Searchable& model, const at::Tensor& source,
                          const SearchOptions& options);

}  // namespace attnops::nn::detail

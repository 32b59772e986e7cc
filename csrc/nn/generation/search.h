#pragma once

#include "attnops/nn/generation.h"
#include "attnops/nn/search.h"
#include "nn/checks.h"

namespace attnops::nn::detail {

void check_options(const Checks& checks, const GenerationOptions& options);
/// What `options` stand for, with a prompt that is their start token.
GenerationOptions checked_options(const Checks& checks, const SearchOptions& options,
                                  int64_t vocab_size);

/// An encoder-decoder's short `generate`.
Generated search_for_best(Searchable& model, const at::Tensor& source, int64_t start_token,
                          const GenerationOptions& options);

}  // namespace attnops::nn::detail

#pragma once

#include <ATen/core/Tensor.h>
#include <torch/arg.h>

#include <cstdint>
#include <optional>

#include "attnops/nn/generation.h"

namespace attnops::nn {

/// For an encoder-decoder's `generate` from a source. It also has the options of every search, such
/// as beam_size, sampling and on_token: see generation.h.
struct SearchOptions : detail::WithSearchValues<SearchOptions> {
  SearchOptions(int64_t start_token, std::optional<int64_t> end_token, int64_t max_length)
      : start_token_(start_token), end_token_(end_token), max_length_(max_length) {}

  /// The decoder's first input.
  TORCH_ARG(int64_t, start_token);
  /// Ends an output. With none, every output has max_length tokens.
  TORCH_ARG(std::optional<int64_t>, end_token);
  /// The most tokens in an output, its end token among them. From 1 to 1,048,576.
  TORCH_ARG(int64_t, max_length);
};

/// The best output found for each source, or its sample. T is the greatest of the lengths.
struct Generated {
  /// (B, T), int64: without the start token, and padded with the end token.
  at::Tensor tokens;
  /// (B), int64. They count the end token, which an output cut at max_length lacks.
  at::Tensor lengths;
  /// (B), float32, or float64 for a float64 model.
  at::Tensor scores;
  /// (B, T, S), on request: how much each token attended to each source position. 0 in padding.
  at::Tensor alignment;
};

}  // namespace attnops::nn

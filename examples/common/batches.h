#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "common/vocabulary.h"

namespace examples {

struct Padded {
  at::Tensor tokens;   // (B, the longest length)
  at::Tensor lengths;  // (B)
};

/// The usual filling of Padded::tokens. The models do not read it and the loss skips it.
constexpr int64_t kPadding = -1;

Padded pad(const std::vector<Tokens>& sequences, at::Device device, int64_t filling = kPadding);

/// A one-dimensional tensor's values.
Tokens to_tokens(const at::Tensor& row);

/// The indices of some examples.
using Batch = std::vector<size_t>;

/// Cuts `order` into batches of batch_size, or of fewer where the examples are very long.
std::vector<Batch> cut_into_batches(const Batch& order, const std::vector<size_t>& lengths,
                                    size_t batch_size);

/// Every example once, in batches of like length, so that little work is spent on padding.
std::vector<Batch> plan_epoch(const std::vector<size_t>& lengths, size_t batch_size, uint64_t seed);

}  // namespace examples

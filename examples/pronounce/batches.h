#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "pronounce/vocabulary.h"

namespace pronounce {

struct Example {
  Tokens letters;
  Tokens phonemes;
};

struct Padded {
  at::Tensor tokens;   // (B, the longest length)
  at::Tensor lengths;  // (B)
};

/// Fills Padded::tokens beyond each length. The model does not read it and the loss skips it.
constexpr int64_t kPadding = -1;

Padded pad(const std::vector<Tokens>& sequences);

struct Batch {
  Padded source;      // the letters
  Padded target;      // kBoundary, then the phonemes
  at::Tensor labels;  // the phonemes, then kBoundary: the token that follows each of `target`
};

Batch make_batch(const std::vector<const Example*>& examples);

/// One pass over the examples, in random order. A batch holds words of like length, so that little
/// work is spent on padding.
std::vector<std::vector<const Example*>> plan_epoch(const std::vector<Example>& examples,
                                                    size_t batch_size, std::mt19937_64& random);

}  // namespace pronounce

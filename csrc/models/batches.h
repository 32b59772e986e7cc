#pragma once

#include <span>
#include <vector>

#include "attnops/models/pretrained.h"
#include "attnops/nn/encoder_decoder.h"

// Between rows of tokens and the tensors that a network takes and gives.
namespace attnops::models::detail {

/// What the loss passes over.
constexpr int64_t kNoLabel = -100;

struct Padded {
  at::Tensor tokens;   // (B, the longest length), filled with kNoLabel
  at::Tensor lengths;  // (B)
};

Padded pad(const std::vector<Tokens>& rows, at::Device device);

/// Row after row, each without an end token. A rule or a hook must have left an output for each.
std::vector<Tokens> outputs_of(const nn::Hypotheses& found, const nn::GenerationOptions& options);

/// For a search whose length nobody chose.
void warn_if_cut(const nn::Hypotheses& found, const nn::GenerationOptions& options);

/// What a decoder reads and is taught, for each example's input followed by its output.
struct Lesson {
  Lesson(std::span<const Example> examples, at::Device device);

  Padded inputs;
  at::Tensor labels;
};

}  // namespace attnops::models::detail

#pragma once

#include <cstdint>

#include "script_builder.h"

namespace attnops::script {

/// Defines real_positions(name, tokens, lengths, mask), which checks an input and returns its
/// (B, length) bool mask, or None if it has no padding.
void define_padding(Builder& model);

/// Defines `search` on a model that has a `dropout` attribute and these methods:
///
///     start(source, lengths, mask, beams, capacity) -> state
///     step(tokens (N, 1), state, position, lengths, mask, with_weights) -> (logits, weights)
///     reorder(state, rows, length)
///
/// The state is a list of detached tensors, which they update. Switching gradients off instead
/// would leave them off in the caller's thread after an error.
void define_search(Builder& model, int64_t vocab_size);

/// That, and an encoder-decoder's `generate`.
void define_generate(Builder& model, int64_t vocab_size);

}  // namespace attnops::script

#pragma once

#include <string>

#include "script_builder.h"

namespace attnops::script {

/// Adds the twin of the parent's MultiheadAttention of that name, whose inputs have one width.
///
///     project(x (B, L, E), part) -> (B, heads, L, D), for part 0, 1 or 2: q, k or v
///     attend(x (B, L, E), keys, values, key_lengths, key_mask, is_causal, query_lengths)
///         -> (B, L, E)
void add_attention(Builder& parent, const std::string& name);

}  // namespace attnops::script

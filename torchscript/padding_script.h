#pragma once

#include "script_builder.h"

namespace attnops::script {

/// Defines real_positions(name, tokens, lengths, mask), which checks an input and returns its
/// (B, length) bool mask, or None if it has no padding.
void define_padding(Builder& model);

}  // namespace attnops::script

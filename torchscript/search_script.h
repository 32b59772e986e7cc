#pragma once

#include "archive/described_models.h"
#include "script_builder.h"

namespace attnops::script {

/// Defines `generate` and `search` on the twin of `model`, which has all its parts by now, and a
/// `dropout` attribute. They hand the twin's parameters to the library's own search.
void define_search(Builder& twin, const archive::Model& model);

}  // namespace attnops::script

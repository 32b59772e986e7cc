#pragma once

#include <ostream>
#include <string>

#include "attnops/nn/layer_options.h"
#include "attnops/nn/multihead_attention.h"
#include "attnops/nn/positions.h"

namespace attnops::nn::detail {

std::string name_of(AbsolutePositions kind);
std::string name_of(RelativePositions kind);
std::string name_of(Activation activation);
std::string name_of(Normalization kind);

/// "name=value, ...": the main options, and the others where they are not the defaults.
void print_options(std::ostream& stream, const MultiheadAttentionOptions& options);
void print_options(std::ostream& stream, const LayerOptions& options);

}  // namespace attnops::nn::detail

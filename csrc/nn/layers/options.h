#pragma once

#include <ostream>

#include "attnops/nn/layer_options.h"
#include "attnops/nn/multihead_attention.h"
#include "nn/checks.h"

// The options of attention modules and layers, which the networks above them hold too.
namespace attnops::nn::detail {

void check_options(const Checks& checks, const MultiheadAttentionOptions& options);
void check_options(const Checks& checks, const LayerOptions& options);
void check_norm_options(const Checks& checks, const LayerOptions& options);

inline bool has_dropout(const LayerOptions& options) {
  return options.dropout() > 0 || options.attention_dropout() > 0.0 ||
         options.activation_dropout() > 0.0;
}

/// check_shaping for each of the options.
void check_shaping(const Checks& checks, const LayerOptions& now, const LayerOptions& built,
                   const LayerOptions& in_part);

/// "name=value, ...": the main options, and the others where they are not the defaults.
void print_options(std::ostream& stream, const MultiheadAttentionOptions& options);
void print_options(std::ostream& stream, const LayerOptions& options);

}  // namespace attnops::nn::detail

#pragma once

#include <string>

#include "attnops/nn/layer_options.h"
#include "script_builder.h"

// The parts of a Transformer, which its kinds of model share.
namespace attnops::script {

/// Its forward adds the positions to x (B, L, E).
void add_positions(Builder& model, const std::string& name);

/// `options` are those of its layer, which say where it applies.
void add_norm(Builder& parent, const std::string& name, const nn::LayerOptions& options);

void add_encoder(Builder& model, const std::string& name, const nn::StackOptions& options,
                 bool is_causal);
void add_decoder(Builder& model, const std::string& name, const nn::StackOptions& options);

/// With the layers that a user has added to its list.
template <typename Stack>
nn::StackOptions options_of(const Stack& stack) {
  return nn::StackOptions(stack->options).num_layers(std::ssize(*stack->layers));
}

}  // namespace attnops::script

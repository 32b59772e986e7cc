#pragma once

#include <string>
#include <string_view>

#include "attnops/nn/layer_options.h"
#include "script_builder.h"

// The parts of a Transformer, which its kinds of model share.
namespace attnops::script {

/// Its forward adds the positions to x (B, L, E).
void add_positions(Builder& model, const std::string& name);

/// A stack's children, and no methods yet.
Builder start_stack(const Builder& model, const std::string& name, const nn::StackOptions& options,
                    bool is_decoder);

/// A line of source for each layer: each is of its own type, so no loop can run over them. It may
/// name {layer}.
std::string for_each_layer(const nn::StackOptions& options, std::string_view statement);

/// With the layers that a user has added to its list.
template <typename Stack>
nn::StackOptions options_of(const Stack& stack) {
  return nn::StackOptions(stack->options).num_layers(std::ssize(*stack->layers));
}

}  // namespace attnops::script

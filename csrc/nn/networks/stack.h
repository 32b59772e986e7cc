#pragma once

#include <algorithm>

#include "attnops/nn/decoder.h"
#include "attnops/nn/encoder.h"
#include "nn/generation/ragged_step.h"
#include "nn/layers/options.h"
#include "nn/parts.h"
#include "nn/training/recompute.h"

// What Encoder and Decoder have in common, and what the models over them use.
namespace attnops::nn::detail {

/// A stack's `step` on the M new positions of a cache's rows, (M, E).
at::Tensor step_through(EncoderImpl& stack, RaggedStep& step, at::Tensor x);
Attended step_through(DecoderImpl& stack, RaggedStep& step, at::Tensor x, bool with_weights);

/// One layer of a stack's `forward`.
template <typename Layer>
at::Tensor run_layer(const StackOptions& stack, Layer& layer, const LayerInputs& inputs,
                     const LayerPass<Layer>& pass) {
  return stack.recompute() ? recomputed(layer, inputs, pass) : pass(layer, inputs);
}

template <typename Layer, typename Stack>
void check_stack(const Checks& checks, const Stack& stack, const StackOptions& built,
                 const char* layer_name) {
  const StackOptions& now = stack.options;
  check_members(checks, stack, {{"layers", stack.layers}});
  const auto registered = stack.layers->children();
  checks.require(std::ranges::equal(registered, *stack.layers),
                 "layers must hold the parts that are registered in it, got others. Write "
                 "layers->begin()[n] = layers->replace_module(std::to_string(n), part)");
  const bool is_as_built = now.layer() == built.layer();
  for (const auto& module : registered) {
    const Layer* layer = module->template as<Layer>();
    checks.require(layer != nullptr, "each of layers must be an ", layer_name, ", got ",
                   module->name());
    check_type(checks, "each of layers", *module, typeid(Layer));
    if (!is_as_built) {
      check_shaping(checks, now.layer(), built.layer(), layer->options);
    }
  }
  check_shaping(checks, "num_layers", now.num_layers(), built.num_layers(), std::ssize(registered));
  check_shaping(checks, "final_norm", now.final_norm(), built.final_norm(), !stack.norm.is_empty());
  check_members(checks, stack, {{"norm", stack.norm, now.final_norm()}});
}

/// `input` is (B, length, E) and suits the first layer.
template <typename Layer, typename Stack>
void check_stack_input(const Checks& checks, const Stack& stack, Argument input) {
  check(stack);
  checks.require(!stack.layers->is_empty(), "layers must hold a layer, got none");
  const auto& first = stack.layers->template at<Layer>(0);
  check(first);
  checks.features(input, first.linear1->weight);
}

}  // namespace attnops::nn::detail

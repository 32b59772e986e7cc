#pragma once

#include <functional>

#include "attnops/nn/masks.h"

namespace attnops::nn::detail {

/// What a stack gives a layer. An encoder's `memory` is undefined.
struct LayerInputs {
  at::Tensor x, memory;
  SequenceMasks masks;
};

/// It may be kept until the backward pass, so it owns what it captures. Any tensor that could need
/// a gradient must come through its arguments.
template <typename Layer>
using LayerPass = std::function<at::Tensor(Layer&, const LayerInputs&)>;

/// pass(layer, inputs), for an EncoderLayerImpl or a DecoderLayerImpl. Autograd keeps only the
/// inputs, and the backward pass calls `pass` again, with the same dropout and autocast state.
template <typename Layer>
at::Tensor recomputed(Layer& layer, const LayerInputs& inputs, const LayerPass<Layer>& pass);

}  // namespace attnops::nn::detail

#pragma once

#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_layer.h"
#include "attnops/nn/position_embedding.h"
#include "nn/generation/ragged_step.h"

// The layers' `step` on the M new positions of a cache's rows, (M, E), for the networks over them.
// `index` is the layer's place in the cache.
namespace attnops::nn::detail {

at::Tensor add_positions(const PositionEmbeddingImpl& module, const NewPositions& added,
                         const at::Tensor& x);
at::Tensor step_through(EncoderLayerImpl& layer, RaggedStep& step, size_t index,
                        const at::Tensor& x);
Attended step_through(DecoderLayerImpl& layer, RaggedStep& step, size_t index, const at::Tensor& x,
                      bool with_weights);

/// The `make_cache` of a Decoder with these layers.
DecoderCache make_decoder_cache(const Checks& checks, const std::vector<DecoderLayerImpl*>& layers,
                                const at::Tensor& memory, int64_t capacity,
                                const SequenceMasks& masks, int64_t beams);

}  // namespace attnops::nn::detail

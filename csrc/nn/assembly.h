#pragma once

#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_decoder.h"
#include "attnops/nn/encoder_layer.h"
#include "attnops/nn/graph_attention.h"
#include "attnops/nn/language_model.h"
#include "attnops/nn/neighborhood_attention.h"
#include "attnops/nn/recurrent_encoder_decoder.h"

namespace attnops::nn::detail {

/// Users may change a module's parts and options after it is built. These checks refuse a change
/// that its next call would ignore: a member that is not the registered part of its name, a part of
/// a subclass, or an option that no longer describes the parts that it shaped.
class Assembly {
 public:
  static void check(const MultiheadAttentionImpl& module);
  static void check(const NeighborhoodAttentionImpl& module);
  static void check(const GraphAttentionImpl& module);
  static void check(const PositionEmbeddingImpl& module);
  static void check(const EncoderLayerImpl& module);
  static void check(const DecoderLayerImpl& module);
  static void check(const EncoderImpl& module);
  static void check(const DecoderImpl& module);
  static void check(const EncoderDecoderImpl& module);
  static void check(const LanguageModelImpl& module);
  static void check(const RecurrentEncoderDecoderImpl& module);

  /// Passes a module that is not one of ours.
  static void check_any(const torch::nn::Module& module);
  /// The module and all within it.
  static void check_tree(const torch::nn::Module& module);
};

}  // namespace attnops::nn::detail

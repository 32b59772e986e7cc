#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "attnops/nn/encoder_decoder.h"
#include "attnops/nn/recurrent_encoder_decoder.h"
#include "common/heat_map.h"
#include "common/vocabulary.h"
#include "seq2seq/subwords.h"

namespace examples::seq2seq {

/// The defaults are small and have no dropout: a short run is too brief to overfit.
struct ModelOptions {
  std::string architecture = "transformer";  // or "gru"
  std::string score = "dot";                 // "none" gives a GRU one fixed context
  int64_t width = 96;
  int64_t heads = 4;
  int64_t layers = 2;
  double dropout = 0.0;
  int64_t subwords = 0;  // the most that may be learned, or 0 to take tokens as written

  bool operator==(const ModelOptions&) const = default;
};

/// What the training data decided.
struct Language {
  Vocabulary source;
  Vocabulary target;
  /// A source is a word, and its tokens are its letters.
  bool spells = false;
  int64_t max_output_length = 0;
  /// If there are any, the vocabularies hold pieces.
  Subwords subwords;
};

/// Either network, with all that turns text into its tokens and back.
class Model {
 public:
  Model(ModelOptions model_options, Language model_language, at::Device model_device);

  torch::nn::Module& module() const;
  Words split_source(std::string_view line) const;

  /// The loss per target token.
  at::Tensor loss(const std::vector<Tokens>& sources, const std::vector<Tokens>& targets);

  /// Trains in less memory and more time. Only a Transformer can.
  void recompute_layers();

  /// Each source's output and, on request, its weights. Leaves the model in eval mode.
  std::vector<Alignment> decode(const std::vector<Words>& sources, int64_t beam_size,
                                bool with_weights);

  ModelOptions options;
  Language language;
  at::Device device;
  std::variant<attnops::nn::EncoderDecoder, attnops::nn::RecurrentEncoderDecoder> network;
};

}  // namespace examples::seq2seq

#include "attnops/nn/encoder_decoder.h"

#include <torch/nn/init.h>

#include <cmath>
#include <utility>

#include "nn/assembly.h"
#include "nn/beam_search.h"
#include "nn/checks.h"
#include "nn/dropout.h"
#include "nn/linear.h"
#include "nn/tokens.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kModelChecks("EncoderDecoder");

double root_of_width(const EncoderDecoderOptions& options) {
  return std::sqrt(static_cast<double>(options.layer().embed_dim()));
}

/// Scaled embeddings are stored at the size of the other weights, so that one learning rate suits
/// all. Either way the encoder's input starts with unit variance.
torch::nn::Embedding make_embedding(int64_t vocab_size, const EncoderDecoderOptions& options) {
  torch::nn::Embedding embedding(vocab_size, options.layer().embed_dim());
  if (options.scale_embeddings()) {
    torch::nn::init::normal_(embedding->weight, 0.0, 1.0 / root_of_width(options));
  }
  return embedding;
}

PositionEmbedding make_positions(const EncoderDecoderOptions& options) {
  const bool has_relative = options.layer().positions().kind() != RelativePositions::kNone;
  const AbsolutePositions kind = options.positions().value_or(
      has_relative ? AbsolutePositions::kNone : AbsolutePositions::kSinusoidal);
  return PositionEmbedding(
      PositionEmbeddingOptions(kind, options.layer().embed_dim()).max_length(options.max_length()));
}

}  // namespace

EncoderDecoderImpl::EncoderDecoderImpl(EncoderDecoderOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  EncoderDecoderImpl::reset();
}

void EncoderDecoderImpl::reset() {
  const LayerOptions& layer = options.layer();
  const int64_t sources = options.source_vocab_size();
  const int64_t targets = options.target_vocab_size();
  kModelChecks.positive("source_vocab_size", sources);
  kModelChecks.positive("target_vocab_size", targets);
  kModelChecks.positive("num_encoder_layers", options.num_encoder_layers());
  kModelChecks.positive("num_decoder_layers", options.num_decoder_layers());
  kModelChecks.positive("max_length", options.max_length());
  kModelChecks.layer_options(layer);
  kModelChecks.require(!options.share_embeddings() || sources == targets,
                       "share_embeddings needs source_vocab_size to equal target_vocab_size (",
                       targets, "), got ", sources);

  if (!options.share_embeddings()) {
    source_embedding = register_module("source_embedding", make_embedding(sources, options));
  }
  target_embedding = register_module("target_embedding", make_embedding(targets, options));
  source_positions = register_module("source_positions", make_positions(options));
  target_positions = register_module("target_positions", make_positions(options));
  encoder = register_module("encoder", Encoder(StackOptions(layer, options.num_encoder_layers())));
  decoder = register_module("decoder", Decoder(StackOptions(layer, options.num_decoder_layers())));
  if (!options.tie_output()) {
    output = register_module(
        "output",
        torch::nn::Linear(torch::nn::LinearOptions(layer.embed_dim(), targets).bias(layer.bias())));
  }
}

void EncoderDecoderImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::EncoderDecoder(source_vocab_size=" << options.source_vocab_size()
         << ", target_vocab_size=" << options.target_vocab_size()
         << (options.share_embeddings() ? ", share_embeddings=true" : "")
         << (options.tie_output() ? ", tie_output=true" : "")
         << (options.scale_embeddings() ? "" : ", scale_embeddings=false") << ")";
}

at::Tensor EncoderDecoderImpl::forward(const at::Tensor& source, const at::Tensor& target,
                                       const SequenceMasks& masks) {
  detail::Assembly::check(*this);
  kModelChecks.tokens({"source", source}, source_table()->weight);
  kModelChecks.tokens({"target", target}, target_embedding->weight);
  kModelChecks.same_batch_size({"source", source}, {"target", target});
  return decode(target, encode(source, masks), masks);
}

at::Tensor EncoderDecoderImpl::encode(const at::Tensor& source, const SequenceMasks& masks) {
  detail::Assembly::check(*this);
  const detail::Padding padding = detail::source_padding(masks);
  const detail::CompactTokens tokens(
      detail::checked_tokens(kModelChecks, {"source", source}, padding, source_table()->weight),
      padding);
  return tokens.restore(encoder(embed(source_table(), source_positions, tokens.rows, 0),
                                SequenceMasks().source_lengths(tokens.lengths)));
}

at::Tensor EncoderDecoderImpl::decode(const at::Tensor& target, const at::Tensor& memory,
                                      const SequenceMasks& masks) {
  detail::Assembly::check(*this);
  const at::Tensor& table = target_embedding->weight;
  const detail::Padding padding = detail::target_padding(masks);
  const detail::CompactTokens tokens(
      detail::checked_tokens(kModelChecks, {"target", target}, padding, table), padding);
  const auto compact =
      SequenceMasks(masks).target_lengths(tokens.lengths).target_mask(at::Tensor());
  return logits(tokens.restore(
      decoder(embed(target_embedding, target_positions, tokens.rows, 0), memory, compact)));
}

Generated EncoderDecoderImpl::generate(const at::Tensor& source, const SearchOptions& search,
                                       const SequenceMasks& masks) {
  detail::Assembly::check(*this);
  const at::NoGradGuard no_grad;
  kModelChecks.search_options(search, target_embedding->weight.size(0),
                              is_training() && options.layer().dropout() > 0);
  if (target_positions->options.kind() == AbsolutePositions::kLearned) {
    const int64_t learned = target_positions->options.max_length();
    kModelChecks.require(search.max_length() <= learned,
                         "max_length must be within the learned positions (", learned, "), got ",
                         search.max_length());
  }
  DecoderCache cache = make_cache(source, search.max_length(), masks, search.beam_size());
  return detail::beam_search(
      {[&](const at::Tensor& tokens) { return step(tokens, cache, search.with_alignment()); },
       [&](const at::Tensor& rows) { cache.reorder(rows); }},
      source, search);
}

DecoderCache EncoderDecoderImpl::make_cache(const at::Tensor& source, int64_t capacity,
                                            const SequenceMasks& masks, int64_t beams) {
  const at::NoGradGuard no_grad;
  kModelChecks.cache_size(beams, capacity);
  return decoder->make_cache(encode(source, masks), capacity, masks, beams);
}

Attended EncoderDecoderImpl::step(const at::Tensor& target, DecoderCache& cache,
                                  bool with_weights) {
  detail::Assembly::check(*this);
  const at::NoGradGuard no_grad;
  kModelChecks.require(!cache.layers.empty(), "cache must come from make_cache, got an empty one");
  const at::Tensor& table = target_embedding->weight;
  const auto tokens =
      detail::checked_tokens(kModelChecks, {"target", target}, detail::target_padding({}), table);
  const at::Tensor embedded =
      embed(target_embedding, target_positions, tokens.rows, cache.layers.front().past.length);
  const auto [features, weights] = decoder->step(embedded, cache, with_weights);
  return {logits(features), weights};
}

at::Tensor EncoderDecoderImpl::embed(torch::nn::Embedding& table, PositionEmbedding& positions,
                                     const at::Tensor& tokens, int64_t offset) const {
  at::Tensor vectors = table(tokens);
  if (options.scale_embeddings()) {
    vectors = vectors * root_of_width(options);
  }
  return detail::drop_out(positions(vectors, offset), options.layer().dropout(), is_training());
}

at::Tensor EncoderDecoderImpl::logits(const at::Tensor& features) {
  if (!options.tie_output()) {
    return detail::linear(features, output);
  }
  return detail::linear(options.scale_embeddings() ? features : features / root_of_width(options),
                        target_embedding->weight);
}

torch::nn::Embedding& EncoderDecoderImpl::source_table() {
  return options.share_embeddings() ? target_embedding : source_embedding;
}

}  // namespace attnops::nn

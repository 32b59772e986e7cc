#include "attnops/nn/encoder_decoder.h"

#include <torch/nn/init.h>

#include <cmath>

#include "nn/checks.h"
#include "nn/positions.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kModelChecks("EncoderDecoder");

/// Embeddings are stored at the scale of the other weights, so that one learning rate suits all,
/// and are multiplied by this to reach unit variance.
double embedding_scale(int64_t embed_dim) {
  return std::sqrt(static_cast<double>(embed_dim));
}

torch::nn::Embedding make_embedding(int64_t vocab_size, int64_t embed_dim) {
  torch::nn::Embedding embedding(vocab_size, embed_dim);
  torch::nn::init::normal_(embedding->weight, 0.0, 1.0 / embedding_scale(embed_dim));
  return embedding;
}

/// The tokens, validated and with padding set to 0, so that each is a row of `table`.
at::Tensor checked_tokens(detail::Argument tokens, detail::Argument lengths,
                          const at::Tensor& table) {
  kModelChecks.tokens(tokens, table);
  kModelChecks.lengths(lengths, tokens);
  at::Tensor rows = tokens.tensor;
  if (lengths.tensor.defined()) {
    const at::Tensor positions = at::arange(rows.size(1), lengths.tensor.options());
    rows = rows.masked_fill(positions >= lengths.tensor.unsqueeze(1), 0);
  }
  kModelChecks.tokens_in_vocabulary({tokens.name, rows}, table.size(0));
  return rows;
}

}  // namespace

EncoderDecoderImpl::EncoderDecoderImpl(const EncoderDecoderOptions& module_options)
    : options(module_options) {
  EncoderDecoderImpl::reset();
}

void EncoderDecoderImpl::reset() {
  const LayerOptions& layer = options.layer();
  kModelChecks.positive("source_vocab_size", options.source_vocab_size());
  kModelChecks.positive("target_vocab_size", options.target_vocab_size());
  kModelChecks.positive("num_encoder_layers", options.num_encoder_layers());
  kModelChecks.positive("num_decoder_layers", options.num_decoder_layers());
  kModelChecks.layer_options(layer);

  const int64_t width = layer.embed_dim();
  source_embedding_ =
      register_module("source_embedding", make_embedding(options.source_vocab_size(), width));
  target_embedding_ =
      register_module("target_embedding", make_embedding(options.target_vocab_size(), width));
  encoder_ = register_module("encoder", Encoder(StackOptions(layer, options.num_encoder_layers())));
  decoder_ = register_module("decoder", Decoder(StackOptions(layer, options.num_decoder_layers())));
  output_ = register_module("output", torch::nn::Linear(width, options.target_vocab_size()));
}

void EncoderDecoderImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::EncoderDecoder(source_vocab_size=" << options.source_vocab_size()
         << ", target_vocab_size=" << options.target_vocab_size() << ")";
}

at::Tensor EncoderDecoderImpl::forward(const at::Tensor& source, const at::Tensor& target,
                                       const SequenceMasks& masks) {
  kModelChecks.tokens({"source", source}, source_embedding_->weight);
  kModelChecks.tokens({"target", target}, target_embedding_->weight);
  kModelChecks.same_batch_size({"source", source}, {"target", target});
  return decode(target, encode(source, masks), masks);
}

at::Tensor EncoderDecoderImpl::encode(const at::Tensor& source, const SequenceMasks& masks) {
  const at::Tensor tokens = checked_tokens(
      {"source", source}, {"source_lengths", masks.source_lengths()}, source_embedding_->weight);
  return encoder_(embed(source_embedding_, tokens), masks);
}

at::Tensor EncoderDecoderImpl::decode(const at::Tensor& target, const at::Tensor& memory,
                                      const SequenceMasks& masks) {
  const at::Tensor tokens = checked_tokens(
      {"target", target}, {"target_lengths", masks.target_lengths()}, target_embedding_->weight);
  return output_(decoder_(embed(target_embedding_, tokens), memory, masks));
}

at::Tensor EncoderDecoderImpl::embed(torch::nn::Embedding& embedding,
                                     const at::Tensor& tokens) const {
  const int64_t width = options.layer().embed_dim();
  const at::Tensor vectors = embedding(tokens);
  const at::Tensor positions =
      detail::sinusoidal_positions(tokens.size(1), width, vectors.options());
  return at::dropout(positions.add(vectors, embedding_scale(width)), options.layer().dropout(),
                     is_training());
}

}  // namespace attnops::nn

#include "attnops/nn/encoder_decoder.h"

#include <utility>

#include "nn/assembly.h"
#include "nn/checks.h"
#include "nn/networks/embeddings.h"
#include "nn/layers/layer_blocks.h"
#include "nn/layers/linear.h"
#include "nn/generation/ragged_step.h"
#include "nn/generation/search.h"
#include "nn/networks/tokens.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kModelChecks("EncoderDecoder");

}  // namespace

class EncoderDecoderImpl::Decoding : public Searchable {
 public:
  Decoding(EncoderDecoderImpl& model, const at::Tensor& source, const SequenceMasks& masks)
      : model_(model),
        sources_(model.make_cache(source, /*capacity=*/0, masks)),
        batch_(source.size(0)) {}

  Attended start(const at::Tensor& prompts, const at::Tensor& lengths, bool with_weights) override {
    kModelChecks.tokens({"prompts", prompts}, model_.target_embedding->weight);
    kModelChecks.require(prompts.size(0) == batch_, "prompts must have the batch size of source (",
                         batch_, "), got shape ", prompts.sizes());
    cache_ = RaggedCache(batch_);
    return step(prompts, lengths, with_weights);
  }

  Attended advance(const at::Tensor& rows, const at::Tensor& tokens, bool with_weights) override {
    cache_.select(rows);
    kModelChecks.rank({"tokens", tokens}, 1, "(rows)");
    return step(tokens.unsqueeze(1), {}, with_weights);
  }

 private:
  Attended step(const at::Tensor& tokens, const at::Tensor& lengths, bool with_weights) {
    const at::NoGradGuard no_grad;
    detail::Assembly::check(model_);
    DecoderImpl& stack = *model_.decoder;
    detail::Assembly::check(stack);
    const size_t count = sources_.layers.size();
    detail::RaggedStep pass(kModelChecks, cache_, count, tokens, lengths,
                            model_.target_embedding->weight);
    at::Tensor x = detail::add_positions(
        *model_.target_positions, model_.look_up(model_.target_embedding, pass.tokens), pass);
    at::Tensor weights;
    for (size_t index = 0; index < count; ++index) {
      auto& layer = stack.layers->at<DecoderLayerImpl>(index);
      detail::Assembly::check(layer);
      x = detail::decode(
          layer, x,
          [&](const at::Tensor& input) {
            return pass.attend_to_past(*layer.self_attn, index, input);
          },
          [&](const at::Tensor& input) {
            const Attended attended =
                pass.attend_to_memory(*layer.multihead_attn, sources_.layers[index].memory, input,
                                      with_weights && index + 1 == count);
            weights = attended.weights;
            return attended.output;
          });
    }
    pass.commit();
    x = pass.last_of_each_row(x);
    return {model_.logits(stack.norm ? stack.norm(x) : x),
            with_weights ? pass.last_of_each_row(weights) : weights};
  }

  EncoderDecoderImpl& model_;
  DecoderCache sources_;  // for its memories alone
  int64_t batch_;
  RaggedCache cache_{0};
};

EncoderDecoderImpl::EncoderDecoderImpl(EncoderDecoderOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  EncoderDecoderImpl::reset();
}

void EncoderDecoderImpl::reset() {
  packed_weights.reset();
  const LayerOptions& layer = options.layer();
  const int64_t sources = options.source_vocab_size();
  const int64_t targets = options.target_vocab_size();
  const std::optional<int64_t> source_dim = options.source_dim();
  kModelChecks.positive("source_dim", source_dim);
  if (source_dim) {
    kModelChecks.require(sources == 0, "source_vocab_size must be 0 with source_dim, got ",
                         sources);
  } else {
    kModelChecks.positive("source_vocab_size", sources);
  }
  kModelChecks.positive("max_source_length", options.max_source_length());
  kModelChecks.positive("target_vocab_size", targets);
  kModelChecks.positive("num_encoder_layers", options.num_encoder_layers());
  kModelChecks.positive("num_decoder_layers", options.num_decoder_layers());
  kModelChecks.positive("max_length", options.max_length());
  kModelChecks.layer_options(layer);
  kModelChecks.require(!options.share_embeddings() || sources == targets,
                       "share_embeddings needs source_vocab_size to equal target_vocab_size (",
                       targets, "), got ", sources);

  const bool is_small = options.scale_embeddings();
  if (!source_dim && !options.share_embeddings()) {
    source_embedding =
        register_module("source_embedding", detail::make_embedding(sources, layer, is_small));
  } else if (source_dim && source_dim != layer.embed_dim()) {
    source_projection = register_module(
        "source_projection",
        torch::nn::Linear(
            torch::nn::LinearOptions(*source_dim, layer.embed_dim()).bias(layer.bias())));
  }
  target_embedding =
      register_module("target_embedding", detail::make_embedding(targets, layer, is_small));
  source_positions = register_module(
      "source_positions",
      detail::make_positions(options.positions(), layer,
                             options.max_source_length().value_or(options.max_length())));
  target_positions = register_module(
      "target_positions", detail::make_positions(options.positions(), layer, options.max_length()));
  encoder = register_module("encoder", Encoder(StackOptions(layer, options.num_encoder_layers())));
  decoder = register_module("decoder", Decoder(StackOptions(layer, options.num_decoder_layers())));
  if (!options.tie_output()) {
    output = register_module("output", detail::make_output(targets, layer));
  }
}

void EncoderDecoderImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::EncoderDecoder(source_vocab_size=" << options.source_vocab_size()
         << ", target_vocab_size=" << options.target_vocab_size()
         << (options.share_embeddings() ? ", share_embeddings=true" : "")
         << (options.tie_output() ? ", tie_output=true" : "")
         << (options.scale_embeddings() ? "" : ", scale_embeddings=false")
         << (options.scale_tied_logits() ? "" : ", scale_tied_logits=false");
  if (const std::optional<int64_t> source_dim = options.source_dim()) {
    stream << ", source_dim=" << *source_dim;
  }
  stream << ")";
}

at::Tensor EncoderDecoderImpl::forward(const at::Tensor& source, const at::Tensor& target,
                                       const SequenceMasks& masks) {
  detail::Assembly::check(*this);
  check_source(source);
  kModelChecks.tokens({"target", target}, target_embedding->weight);
  kModelChecks.same_batch_size({"source", source}, {"target", target});
  return decode(target, encode(source, masks), masks);
}

at::Tensor EncoderDecoderImpl::encode(const at::Tensor& source, const SequenceMasks& masks) {
  detail::Assembly::check(*this);
  const detail::Padding padding = detail::source_padding(masks);
  kModelChecks.require(!masks.source_attn_mask().defined() || !masks.source_mask().defined(),
                       "source_attn_mask needs its padding as source_lengths, got source_mask");
  check_source(source);
  const detail::CompactTokens tokens(
      options.source_dim() ? detail::checked_vectors(kModelChecks, {"source", source}, padding)
                           : detail::checked_tokens(kModelChecks, {"source", source}, padding,
                                                    source_table()->weight),
      padding);
  at::Tensor x = options.source_dim() ? tokens.rows : look_up(source_table(), tokens.rows);
  if (source_projection) {
    x = source_projection(x);
  }
  return tokens.restore(
      encoder(drop_out(source_positions(x)),
              SequenceMasks(masks).source_lengths(tokens.lengths).source_mask(at::Tensor())));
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
  return logits(tokens.restore(decoder(
      drop_out(target_positions(look_up(target_embedding, tokens.rows))), memory, compact)));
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
  return detail::search_for_best(*searchable(source, masks), source, search);
}

std::unique_ptr<Searchable> EncoderDecoderImpl::searchable(const at::Tensor& source,
                                                           const SequenceMasks& masks) {
  kModelChecks.may_search(is_training() && options.layer().dropout() > 0);
  return std::make_unique<Decoding>(*this, source, masks);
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
  const at::Tensor embedded = drop_out(
      target_positions(look_up(target_embedding, tokens.rows), cache.layers.front().past.length));
  const auto [features, weights] = decoder->step(embedded, cache, with_weights);
  return {logits(features), weights};
}

at::Tensor EncoderDecoderImpl::look_up(torch::nn::Embedding& table,
                                       const at::Tensor& tokens) const {
  const at::Tensor vectors = table(tokens);
  return options.scale_embeddings() ? vectors * detail::root_of_width(options.layer()) : vectors;
}

at::Tensor EncoderDecoderImpl::drop_out(const at::Tensor& x) const {
  return detail::drop_out(x, options.layer().dropout(), is_training());
}

void EncoderDecoderImpl::check_source(const at::Tensor& source) {
  if (options.source_dim()) {
    kModelChecks.features({"source", source},
                          source_projection ? source_projection->weight : target_embedding->weight,
                          "source_dim");
  } else {
    kModelChecks.tokens({"source", source}, source_table()->weight);
  }
}

at::Tensor EncoderDecoderImpl::logits(const at::Tensor& features) {
  if (!options.tie_output()) {
    return detail::linear(*this, features, output);
  }
  const bool is_divided = !options.scale_embeddings() && options.scale_tied_logits();
  return detail::linear(*this,
                        is_divided ? features / detail::root_of_width(options.layer()) : features,
                        target_embedding->weight);
}

torch::nn::Embedding& EncoderDecoderImpl::source_table() {
  return options.share_embeddings() ? target_embedding : source_embedding;
}

}  // namespace attnops::nn

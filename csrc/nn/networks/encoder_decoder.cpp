#include "attnops/nn/encoder_decoder.h"

#include <cmath>
#include <utility>

#include "nn/checks.h"
#include "nn/generation/search.h"
#include "nn/generation/token_model.h"
#include "nn/layers/dropout.h"
#include "nn/layers/layer_steps.h"
#include "nn/layers/options.h"
#include "nn/layers/packed_linear.h"
#include "nn/networks/embeddings.h"
#include "nn/networks/real_tokens.h"
#include "nn/networks/stack.h"
#include "nn/networks/tokens.h"
#include "nn/parts.h"
#include "nn/training/output_loss.h"
#include "nn/weights/packed_weights.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kModelChecks("EncoderDecoder");

}  // namespace

class EncoderDecoderImpl::Decoding : public detail::TokenModel {
 public:
  explicit Decoding(EncoderDecoderImpl& model) : TokenModel(kModelChecks), model_(model) {}

  const at::Tensor& embeddings() override {
    model_.check_parts();
    return model_.target_embedding->weight;
  }
  Attended features(detail::RaggedStep& pass, const at::Tensor& tokens,
                    bool with_weights) override {
    const at::Tensor x =
        model_.stack_input(detail::add_positions(*model_.target_positions, pass,
                                                 model_.look_up(model_.target_embedding, tokens)),
                           model_.target_norm);
    return detail::step_through(*model_.decoder, pass, x, with_weights);
  }
  at::Tensor logits(const at::Tensor& x) override { return model_.logits(x); }
  bool drops_out() const override {
    return model_.is_training() && detail::has_dropout(model_.options.layer());
  }
  std::optional<int64_t> learned_positions() const override {
    return detail::learned_length(model_.target_positions);
  }

 private:
  EncoderDecoderImpl& model_;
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
  detail::check_options(kModelChecks, layer);
  kModelChecks.require(!options.share_embeddings() || sources == targets,
                       "share_embeddings needs source_vocab_size to equal target_vocab_size (",
                       targets, "), got ", sources);
  kModelChecks.require(!options.source_convolutions() || source_dim,
                       "source_convolutions needs a source_dim, got none");
  kModelChecks.require(!options.tied_output_bias() || options.tie_output(),
                       "tied_output_bias needs tie_output, got false");

  const bool is_small = options.scale_embeddings();
  if (!source_dim && !options.share_embeddings()) {
    source_embedding =
        register_module("source_embedding", detail::make_embedding(sources, layer, is_small));
  } else if (options.source_convolutions()) {
    const int64_t width = layer.embed_dim();
    const auto add = [&](const char* name, at::IntArrayRef shape, int64_t inputs) {
      const double bound = 1 / std::sqrt(3 * inputs);
      return register_parameter(name, at::empty(shape).uniform_(-bound, bound));
    };
    const int64_t inputs = source_dim.value_or(0);
    conv1_weight = add("conv1_weight", {width, inputs, 3}, inputs);
    conv1_bias = add("conv1_bias", {width}, inputs);
    conv2_weight = add("conv2_weight", {width, width, 3}, width);
    conv2_bias = add("conv2_bias", {width}, width);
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
  if (options.embedding_norm()) {
    source_norm = register_module("source_norm", Norm(layer));
    target_norm = register_module("target_norm", Norm(layer));
  }
  const auto stack_of = [&](int64_t layers) {
    return StackOptions(layer, layers).final_norm(options.final_norm());
  };
  encoder = register_module("encoder", Encoder(stack_of(options.num_encoder_layers())));
  decoder = register_module("decoder", Decoder(stack_of(options.num_decoder_layers())));
  if (!options.tie_output()) {
    output = register_module("output", detail::make_output(targets, layer));
  } else if (options.tied_output_bias()) {
    output_bias = register_parameter("output_bias", at::zeros({targets}));
  }
}

void EncoderDecoderImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::EncoderDecoder(source_vocab_size=" << options.source_vocab_size()
         << ", target_vocab_size=" << options.target_vocab_size()
         << (options.share_embeddings() ? ", share_embeddings=true" : "")
         << (options.tie_output() ? ", tie_output=true" : "")
         << (options.scale_embeddings() ? "" : ", scale_embeddings=false")
         << (options.scale_tied_logits() ? "" : ", scale_tied_logits=false");
  stream << (options.source_convolutions() ? ", source_convolutions=true" : "")
         << (options.tied_output_bias() ? ", tied_output_bias=true" : "");
  if (const std::optional<int64_t> source_dim = options.source_dim()) {
    stream << ", source_dim=" << *source_dim;
  }
  stream << ")";
}

at::Tensor EncoderDecoderImpl::forward(const at::Tensor& source, const at::Tensor& target,
                                       const SequenceMasks& masks) {
  check_pair(source, target);
  return decode(target, encode(source, masks), masks);
}

at::Tensor EncoderDecoderImpl::loss(const at::Tensor& source, const at::Tensor& target,
                                    const at::Tensor& labels, const SequenceMasks& masks,
                                    const LossOptions& loss_options) {
  check_pair(source, target);
  auto layer = output ? detail::OutputLayer{output->weight, output->bias}
                      : detail::OutputLayer{target_embedding->weight, output_bias};
  layer.packed = detail::packed_copy_of(*this, layer.weight);
  const detail::OutputLoss loss_of(kModelChecks, layer, {"target", target},
                                   detail::target_padding(masks), labels, loss_options);
  return loss_of(scaled_for_output(decoded(target, encode(source, masks), masks)));
}

at::Tensor EncoderDecoderImpl::encode(const at::Tensor& source, const SequenceMasks& masks) {
  check_parts();
  const detail::Padding padding = detail::source_padding(masks);
  kModelChecks.require(!masks.source_attn_mask().defined() || !masks.source_mask().defined(),
                       "source_attn_mask needs its padding as source_lengths, got source_mask");
  check_source(source);
  kModelChecks.require(
      !options.source_convolutions() ||
          (!masks.source_lengths().defined() && !masks.source_mask().defined()),
      "with source_convolutions, every vector of the source counts, so it takes no padding, got ",
      masks.source_mask().defined() ? "source_mask" : "source_lengths");
  const detail::CompactTokens tokens(
      options.source_dim() ? detail::checked_vectors(kModelChecks, {"source", source}, padding)
                           : detail::checked_tokens(kModelChecks, {"source", source}, padding,
                                                    source_table()->weight),
      padding);
  at::Tensor x = options.source_dim() ? tokens.rows : look_up(source_table(), tokens.rows);
  if (source_projection) {
    x = source_projection(x);
  } else if (options.source_convolutions()) {
    x = convolve(x);
  }
  return tokens.restore(
      encoder(stack_input(source_positions(x), source_norm),
              SequenceMasks(masks).source_lengths(tokens.lengths).source_mask(at::Tensor())));
}

at::Tensor EncoderDecoderImpl::decode(const at::Tensor& target, const at::Tensor& memory,
                                      const SequenceMasks& masks) {
  check_parts();
  return detail::logits_without_padding(decoded(target, memory, masks),
                                        detail::target_padding(masks),
                                        [&](const at::Tensor& x) { return logits(x); });
}

at::Tensor EncoderDecoderImpl::decoded(const at::Tensor& target, const at::Tensor& memory,
                                       const SequenceMasks& masks) {
  const at::Tensor& table = target_embedding->weight;
  const detail::Padding padding = detail::target_padding(masks);
  const detail::CompactTokens tokens(
      detail::checked_tokens(kModelChecks, {"target", target}, padding, table), padding);
  const auto compact =
      SequenceMasks(masks).target_lengths(tokens.lengths).target_mask(at::Tensor());
  return tokens.restore(
      decoder(stack_input(target_positions(look_up(target_embedding, tokens.rows)), target_norm),
              memory, compact));
}

Generated EncoderDecoderImpl::generate(const at::Tensor& source, const SearchOptions& search,
                                       const SequenceMasks& masks) {
  Decoding(*this).check_may_search();
  const GenerationOptions generation =
      detail::checked_options(kModelChecks, search, target_embedding->weight.size(0));
  if (const std::optional<int64_t> learned = detail::learned_length(target_positions)) {
    kModelChecks.require(search.max_length() <= *learned,
                         "max_length must be within the learned positions (", *learned, "), got ",
                         search.max_length());
  }
  return detail::search_for_best(*searchable(source, masks), source, search.start_token(),
                                 generation);
}

Hypotheses EncoderDecoderImpl::generate(const at::Tensor& prompts,
                                        const GenerationOptions& generation, DecoderCache& cache,
                                        const at::Tensor& lengths) {
  return Decoding(*this).search_from(prompts, generation, cache, lengths);
}

std::unique_ptr<Searchable> EncoderDecoderImpl::searchable(const at::Tensor& source,
                                                           const SequenceMasks& masks) {
  Decoding(*this).check_may_search();
  return detail::searchable(std::make_unique<Decoding>(*this), make_cache(source, 0, masks));
}

DecoderCache EncoderDecoderImpl::make_cache(const at::Tensor& source, int64_t capacity,
                                            const SequenceMasks& masks, int64_t beams) {
  const at::NoGradGuard no_grad;
  const at::Tensor memory = encode(source, masks);
  return decoder->make_cache(memory, capacity, masks, beams);
}

Attended EncoderDecoderImpl::step(const at::Tensor& target, DecoderCache& cache, bool with_weights,
                                  const at::Tensor& lengths) {
  return Decoding(*this).step({"target", target}, cache, lengths, with_weights);
}

at::Tensor EncoderDecoderImpl::look_up(torch::nn::Embedding& table,
                                       const at::Tensor& tokens) const {
  const at::Tensor vectors = table(tokens);
  return options.scale_embeddings() ? vectors * detail::root_of_width(options.layer()) : vectors;
}

at::Tensor EncoderDecoderImpl::stack_input(const at::Tensor& x, Norm& norm) const {
  return detail::drop_out(norm ? norm(x) : x, options.layer().dropout(), is_training());
}

at::Tensor EncoderDecoderImpl::convolve(const at::Tensor& source) const {
  const std::array<int64_t, 1> one{1};
  const std::array<int64_t, 1> two{2};
  const at::Tensor hidden =
      at::gelu(at::conv1d(source.transpose(1, 2), conv1_weight, conv1_bias, one, /*padding=*/one));
  return at::gelu(at::conv1d(hidden, conv2_weight, conv2_bias, two, /*padding=*/one))
      .transpose(1, 2)
      .contiguous();
}

void EncoderDecoderImpl::check_source(const at::Tensor& source) {
  if (options.source_convolutions()) {
    kModelChecks.features({"source", source}, conv1_weight.select(2, 0), "source_dim");
    kModelChecks.positive("the source's length", source.size(1));
  } else if (options.source_dim()) {
    kModelChecks.features({"source", source},
                          source_projection ? source_projection->weight : target_embedding->weight,
                          "source_dim");
  } else {
    kModelChecks.tokens({"source", source}, source_table()->weight);
  }
}

void EncoderDecoderImpl::check_pair(const at::Tensor& source, const at::Tensor& target) {
  check_parts();
  check_source(source);
  kModelChecks.tokens({"target", target}, target_embedding->weight);
  kModelChecks.same_batch_size({"source", source}, {"target", target});
}

at::Tensor EncoderDecoderImpl::scaled_for_output(const at::Tensor& features) const {
  const bool is_divided =
      options.tie_output() && !options.scale_embeddings() && options.scale_tied_logits();
  return is_divided ? features / detail::root_of_width(options.layer()) : features;
}

at::Tensor EncoderDecoderImpl::logits(const at::Tensor& features) {
  if (!options.tie_output()) {
    return detail::linear(*this, features, output);
  }
  return detail::linear(*this, scaled_for_output(features), target_embedding->weight, output_bias);
}

torch::nn::Embedding& EncoderDecoderImpl::source_table() {
  return options.share_embeddings() ? target_embedding : source_embedding;
}

void EncoderDecoderImpl::check_parts() const {
  detail::check_members(kModelChecks, *this,
                        {{"target_embedding", target_embedding},
                         {"source_positions", source_positions},
                         {"target_positions", target_positions},
                         {"encoder", encoder},
                         {"decoder", decoder}});
  const std::optional<int64_t> source_dim = options.source_dim();
  if (options != built_with_) {
    for (const StackOptions* stack : {&encoder->options, &decoder->options}) {
      detail::check_shaping(kModelChecks, options.layer(), built_with_.layer(), stack->layer());
    }
    const int64_t rows = target_embedding->weight.size(0);
    const PositionEmbeddingOptions& from = source_positions->options;
    const PositionEmbeddingOptions& to = target_positions->options;
    ATTNOPS_CHECK_SHAPING(kModelChecks, source_dim);
    ATTNOPS_CHECK_SHAPING(kModelChecks, source_vocab_size,
                          source_embedding ? source_embedding->weight.size(0) : rows);
    ATTNOPS_CHECK_SHAPING(kModelChecks, target_vocab_size, rows,
                          output ? output->weight.size(0) : rows);
    ATTNOPS_CHECK_SHAPING(kModelChecks, num_encoder_layers, encoder->options.num_layers());
    ATTNOPS_CHECK_SHAPING(kModelChecks, num_decoder_layers, decoder->options.num_layers());
    ATTNOPS_CHECK_SHAPING(kModelChecks, positions, from.kind(), to.kind());
    ATTNOPS_CHECK_SHAPING(kModelChecks, max_source_length, from.max_length());
    ATTNOPS_CHECK_SHAPING(kModelChecks, max_length, to.max_length(),
                          options.max_source_length() ? to.max_length() : from.max_length());
    ATTNOPS_CHECK_SHAPING(kModelChecks, share_embeddings, !source_embedding && !source_dim);
    ATTNOPS_CHECK_SHAPING(kModelChecks, tie_output, output.is_empty());
    ATTNOPS_CHECK_SHAPING(kModelChecks, source_convolutions);
    ATTNOPS_CHECK_SHAPING(kModelChecks, embedding_norm, !source_norm.is_empty());
    ATTNOPS_CHECK_SHAPING(kModelChecks, final_norm, encoder->options.final_norm(),
                          decoder->options.final_norm());
    ATTNOPS_CHECK_SHAPING(kModelChecks, tied_output_bias);
    kModelChecks.require(!options.tied_output_bias() || options.tie_output(),
                         "tied_output_bias needs tie_output, got false");
  }
  detail::check_members(
      kModelChecks, *this,
      {{"source_embedding", source_embedding, !options.share_embeddings() && !source_dim},
       {"source_projection", source_projection,
        source_dim && source_dim != options.layer().embed_dim() && !options.source_convolutions()},
       {"source_norm", source_norm, options.embedding_norm()},
       {"target_norm", target_norm, options.embedding_norm()},
       {"output", output, !options.tie_output()}});
}

detail::TensorMembers EncoderDecoderImpl::tensor_members() const {
  return {{"output_bias", &output_bias},
          {"conv1_weight", &conv1_weight},
          {"conv1_bias", &conv1_bias},
          {"conv2_weight", &conv2_weight},
          {"conv2_bias", &conv2_bias}};
}

std::vector<detail::Matrix> EncoderDecoderImpl::matrices() const {
  return {{output ? output->weight : target_embedding->weight}};
}

}  // namespace attnops::nn

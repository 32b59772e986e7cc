#include "attnops/nn/language_model.h"

#include <cmath>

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

constexpr detail::Checks kLanguageChecks("LanguageModel");

}  // namespace

class LanguageModelImpl::Decoding : public detail::TokenModel {
 public:
  explicit Decoding(LanguageModelImpl& model) : TokenModel(kLanguageChecks), model_(model) {}

  const at::Tensor& embeddings() override {
    model_.check_parts();
    return model_.embedding->weight;
  }
  Attended features(detail::RaggedStep& pass, const at::Tensor& tokens,
                    bool with_weights) override {
    checks.require(!with_weights, "with_alignment needs a source, got a model that has none");
    const at::Tensor x =
        detail::drop_out(detail::add_positions(*model_.positions, pass, model_.look_up(tokens)),
                         model_.options.layer().dropout(), model_.is_training());
    return {detail::step_through(*model_.stack, pass, x), {}};
  }
  at::Tensor logits(const at::Tensor& x) override { return model_.logits(x); }
  bool drops_out() const override {
    return model_.is_training() && detail::has_dropout(model_.options.layer());
  }
  std::optional<int64_t> learned_positions() const override {
    return detail::learned_length(model_.positions);
  }

 private:
  LanguageModelImpl& model_;
};

LanguageModelImpl::LanguageModelImpl(LanguageModelOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  LanguageModelImpl::reset();
}

void LanguageModelImpl::reset() {
  LayerOptions layer = options.layer();
  layer.positions().bidirectional(false);
  kLanguageChecks.positive("vocab_size", options.vocab_size());
  kLanguageChecks.positive("num_layers", options.num_layers());
  kLanguageChecks.positive("max_length", options.max_length());
  detail::check_options(kLanguageChecks, layer);

  packed_weights.reset();
  // Tied logits, too, need a table of small values to start with unit variance.
  const bool is_small = options.scale_embeddings() || options.tie_output();
  embedding =
      register_module("embedding", detail::make_embedding(options.vocab_size(), layer, is_small));
  positions = register_module(
      "positions", detail::make_positions(options.positions(), layer, options.max_length()));
  stack = register_module("stack", Encoder(StackOptions(layer, options.num_layers())));
  if (!options.tie_output()) {
    output = register_module("output", detail::make_output(options.vocab_size(), layer));
  }
}

void LanguageModelImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::LanguageModel(vocab_size=" << options.vocab_size()
         << (options.tie_output() ? ", tie_output=true" : "")
         << (options.scale_embeddings() ? "" : ", scale_embeddings=false") << ")";
}

at::Tensor LanguageModelImpl::forward(const at::Tensor& tokens, const at::Tensor& lengths) {
  check_parts();
  const at::Tensor no_mask;
  return detail::logits_without_padding(decoded(tokens, lengths),
                                        {{"lengths", lengths}, {"", no_mask}},
                                        [&](const at::Tensor& x) { return logits(x); });
}

at::Tensor LanguageModelImpl::loss(const at::Tensor& tokens, const at::Tensor& labels,
                                   const at::Tensor& lengths, const LossOptions& loss_options) {
  check_parts();
  const at::Tensor no_mask;
  auto layer = output ? detail::OutputLayer{output->weight, output->bias}
                      : detail::OutputLayer{embedding->weight, {}};
  layer.packed = detail::packed_copy_of(*this, layer.weight);
  const detail::OutputLoss loss_of(kLanguageChecks, layer, {"tokens", tokens},
                                   {{"lengths", lengths}, {"", no_mask}}, labels, loss_options);
  return loss_of(decoded(tokens, lengths));
}

at::Tensor LanguageModelImpl::decoded(const at::Tensor& tokens, const at::Tensor& lengths) {
  const at::Tensor no_mask;
  const auto checked =
      detail::checked_tokens(kLanguageChecks, {"tokens", tokens},
                             {{"lengths", lengths}, {"", no_mask}}, embedding->weight);
  const at::Tensor x =
      detail::drop_out(positions(look_up(checked.rows)), options.layer().dropout(), is_training());
  return stack(x, SequenceMasks().source_lengths(lengths).source_is_causal(true));
}

Hypotheses LanguageModelImpl::generate(const at::Tensor& prompts,
                                       const GenerationOptions& generation,
                                       const at::Tensor& lengths) {
  auto model = std::make_unique<Decoding>(*this);
  model->check_may_search();
  detail::check_options(kLanguageChecks, generation);
  kLanguageChecks.tokens({"prompts", prompts}, embedding->weight);
  kLanguageChecks.lengths({"lengths", lengths}, {"prompts", prompts});
  if (prompts.size(0) > 0) {
    // The last token is never read.
    model->check_room(lengths.defined() ? lengths.max().item<int64_t>() : prompts.size(1),
                      generation.max_tokens() - 1, generation);
  }
  return search(*detail::searchable(std::move(model), RaggedCache(prompts.size(0))), prompts,
                generation, lengths);
}

Hypotheses LanguageModelImpl::generate(const at::Tensor& prompts,
                                       const GenerationOptions& generation, RaggedCache& cache,
                                       const at::Tensor& lengths) {
  return Decoding(*this).search_from(prompts, generation, cache, lengths);
}

at::Tensor LanguageModelImpl::step(const at::Tensor& tokens, RaggedCache& cache,
                                   const at::Tensor& lengths) {
  return Decoding(*this)
      .step_to_last({"tokens", tokens}, cache, lengths, /*with_weights=*/false)
      .output;
}

at::Tensor LanguageModelImpl::look_up(const at::Tensor& tokens) {
  const at::Tensor vectors = embedding(tokens);
  return options.scale_embeddings() ? vectors * detail::root_of_width(options.layer()) : vectors;
}

at::Tensor LanguageModelImpl::logits(const at::Tensor& features) {
  return output ? detail::linear(*this, features, output)
                : detail::linear(*this, features, embedding->weight);
}

void LanguageModelImpl::check_parts() const {
  detail::check_members(kLanguageChecks, *this,
                        {{"embedding", embedding}, {"positions", positions}, {"stack", stack}});
  if (options != built_with_) {
    const int64_t rows = embedding->weight.size(0);
    detail::check_shaping(kLanguageChecks, options.layer(), built_with_.layer(),
                          stack->options.layer());
    ATTNOPS_CHECK_SHAPING(kLanguageChecks, vocab_size, rows,
                          output ? output->weight.size(0) : rows);
    ATTNOPS_CHECK_SHAPING(kLanguageChecks, num_layers, stack->options.num_layers());
    ATTNOPS_CHECK_SHAPING(kLanguageChecks, positions, positions->options.kind());
    ATTNOPS_CHECK_SHAPING(kLanguageChecks, max_length, positions->options.max_length());
    ATTNOPS_CHECK_SHAPING(kLanguageChecks, tie_output, output.is_empty());
  }
  detail::check_members(kLanguageChecks, *this, {{"output", output, !options.tie_output()}});
}

std::vector<detail::Matrix> LanguageModelImpl::matrices() const {
  return {{output ? output->weight : embedding->weight}};
}

}  // namespace attnops::nn

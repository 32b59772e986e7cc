#include "attnops/nn/language_model.h"

#include <cmath>

#include "nn/assembly.h"
#include "nn/networks/embeddings.h"
#include "nn/layers/layer_blocks.h"
#include "nn/layers/linear.h"
#include "nn/generation/ragged_step.h"
#include "nn/networks/tokens.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kLanguageChecks("LanguageModel");

class LanguageModelSearch : public Searchable {
 public:
  LanguageModelSearch(LanguageModelImpl& model, int64_t max_tokens)
      : model_(model), max_tokens_(max_tokens) {}

  Attended start(const at::Tensor& prompts, const at::Tensor& lengths, bool with_weights) override {
    kLanguageChecks.require(!with_weights,
                            "with_alignment needs a source, got a model that has none");
    if (const at::Tensor& learned = model_.positions->weight;
        learned.defined() && lengths.numel() > 0) {
      // The last token is never read.
      const auto longest = lengths.max().item<int64_t>();
      kLanguageChecks.require(longest + max_tokens_ - 1 <= learned.size(0),
                              "a prompt and max_tokens must fit the learned positions (",
                              learned.size(0), "), got ", longest, " and ", max_tokens_);
    }
    cache_ = RaggedCache(prompts.size(0));
    return {model_.step(prompts, cache_, lengths), {}};
  }

  Attended advance(const at::Tensor& rows, const at::Tensor& tokens, bool) override {
    cache_.select(rows);
    return {model_.step(tokens.unsqueeze(1), cache_), {}};
  }

 private:
  LanguageModelImpl& model_;
  int64_t max_tokens_;
  RaggedCache cache_{0};
};

}  // namespace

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
  kLanguageChecks.layer_options(layer);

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
  detail::Assembly::check(*this);
  const at::Tensor no_mask;
  const auto checked =
      detail::checked_tokens(kLanguageChecks, {"tokens", tokens},
                             {{"lengths", lengths}, {"", no_mask}}, embedding->weight);
  const at::Tensor x =
      detail::drop_out(positions(look_up(checked.rows)), options.layer().dropout(), is_training());
  return logits(stack(x, SequenceMasks().source_lengths(lengths).source_is_causal(true)));
}

Hypotheses LanguageModelImpl::generate(const at::Tensor& prompts,
                                       const GenerationOptions& generation,
                                       const at::Tensor& lengths) {
  detail::Assembly::check(*this);
  kLanguageChecks.may_search(is_training() && options.layer().dropout() > 0);
  LanguageModelSearch model(*this, generation.max_tokens());
  return search(model, prompts, generation, lengths);
}

at::Tensor LanguageModelImpl::step(const at::Tensor& tokens, RaggedCache& cache,
                                   const at::Tensor& lengths) {
  detail::Assembly::check(*this);
  detail::Assembly::check(*stack);
  const at::NoGradGuard no_grad;
  detail::RaggedStep step(kLanguageChecks, cache, stack->layers->size(), tokens, lengths,
                          embedding->weight);
  at::Tensor x = detail::drop_out(detail::add_positions(*positions, look_up(step.tokens), step),
                                  options.layer().dropout(), is_training());
  for (size_t index = 0; index < stack->layers->size(); ++index) {
    auto& layer = stack->layers->at<EncoderLayerImpl>(index);
    detail::Assembly::check(layer);
    x = detail::encode(layer, x, [&](const at::Tensor& input) {
      return step.attend_to_past(*layer.self_attn, index, input);
    });
  }
  x = step.last_of_each_row(x);
  at::Tensor result = logits(stack->norm ? stack->norm(x) : x);
  step.commit();
  return result;
}

at::Tensor LanguageModelImpl::look_up(const at::Tensor& tokens) {
  const at::Tensor vectors = embedding(tokens);
  return options.scale_embeddings() ? vectors * detail::root_of_width(options.layer()) : vectors;
}

at::Tensor LanguageModelImpl::logits(const at::Tensor& features) {
  return output ? detail::linear(*this, features, output)
                : detail::linear(*this, features, embedding->weight);
}

}  // namespace attnops::nn

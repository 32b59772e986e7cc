#include "attnops/nn/recurrent_encoder_decoder.h"

#include <utility>
#include <vector>

#include "nn/checks.h"
#include "nn/generation/search.h"
#include "nn/generation/token_model.h"
#include "nn/layers/cached_attention.h"
#include "nn/layers/dropout.h"
#include "nn/layers/options.h"
#include "nn/layers/packed_linear.h"
#include "nn/networks/tokens.h"
#include "nn/parts.h"
#include "nn/training/output_loss.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kRecurrentChecks("RecurrentEncoderDecoder");

/// The state after `position`. Padding leaves it as it was.
at::Tensor advance_state(torch::nn::GRUCell& cell, const at::Tensor& input, const at::Tensor& state,
                         const at::Tensor& is_real, int64_t position) {
  // Autocast may return a narrower dtype than the one that the cache keeps.
  const at::Tensor next = cell(input, state).to(state.scalar_type());
  return is_real.defined() ? at::where(is_real.narrow(1, position, 1), next, state) : next;
}

/// Steps of (B, width) -> (B, steps, width). `like` gives B and the width when there are none.
at::Tensor stack_steps(const std::vector<at::Tensor>& steps, const at::Tensor& like) {
  return steps.empty() ? like.new_zeros({like.size(0), 0, like.size(1)}) : at::stack(steps, 1);
}

}  // namespace

/// Each is (N, T, ...): what the logits are read from, the states and, on request, the weights.
struct RecurrentEncoderDecoderImpl::Decoded {
  at::Tensor features, states, weights;
};

/// The cache's one layer holds the state after each token, as a single head.
class RecurrentEncoderDecoderImpl::Decoding : public detail::TokenModel {
 public:
  explicit Decoding(RecurrentEncoderDecoderImpl& model)
      : TokenModel(kRecurrentChecks), model_(model) {}

  const at::Tensor& embeddings() override {
    model_.check_parts();
    return model_.target_embedding->weight;
  }

  Attended features(detail::RaggedStep& pass, const at::Tensor& tokens,
                    bool with_weights) override {
    checks.require(!with_weights || model_.attention,
                   "an alignment needs a score, got a model with a fixed context");
    const detail::Sources& sources = pass.cache().sources;
    checks.require(sources.summaries.defined(), "cache must come from make_cache, got another");
    checks.multipliable({"cache", sources.summaries}, model_.bridge->weight, "hidden_size");
    pass.expect_layers(1, /*memories=*/model_.attention ? 1 : 0);

    detail::Indices of_rows;
    for (const detail::RaggedRows::Row& row : pass.cache().rows) {
      of_rows.push_back(row.source);
    }
    const at::Tensor own =
        sources.summaries.index_select(0, detail::to_tensor(of_rows, tokens.device()));
    // A row's state is not read after its last real token, so padding need not leave it alone.
    const Decoded all = model_.decode(
        pass.pad(tokens), /*is_real=*/{}, last_states(pass, own.narrow(1, 1, 1)), own.select(1, 0),
        sources, detail::Placement(of_rows, sources.count, tokens.device()), with_weights);
    pass.store(0, pass.pack(all.states).unsqueeze(1));
    return {pass.pack(all.features), pass.pack(all.weights)};
  }

  at::Tensor logits(const at::Tensor& x) override { return model_.logits(x); }
  bool drops_out() const override { return model_.is_training() && model_.options.dropout() > 0; }

 private:
  /// (N, hidden_size). A row that is empty has its state of `first`, (N, 1, hidden_size).
  static at::Tensor last_states(const detail::RaggedStep& pass, const at::Tensor& first) {
    if (pass.cache().is_blank()) {
      return first.squeeze(1);
    }
    const at::Tensor& buffer = pass.stored(0, first);
    detail::Indices places;
    detail::Indices empty_rows;
    for (const detail::RaggedRows::Row& row : pass.cache().rows) {
      if (row.length == 0) {
        empty_rows.push_back(std::ssize(places));
      }
      places.push_back(row.slot * buffer.size(2) + std::max<int64_t>(row.length - 1, 0));
    }
    at::Tensor states =
        buffer.flatten(0, 2).index_select(0, detail::to_tensor(places, buffer.device()));
    if (!empty_rows.empty()) {
      const at::Tensor index = detail::to_tensor(empty_rows, buffer.device());
      states.index_copy_(0, index, first.squeeze(1).index_select(0, index));
    }
    return states;
  }

  RecurrentEncoderDecoderImpl& model_;
};

RecurrentEncoderDecoderImpl::RecurrentEncoderDecoderImpl(
    RecurrentEncoderDecoderOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  RecurrentEncoderDecoderImpl::reset();
}

void RecurrentEncoderDecoderImpl::reset() {
  const int64_t hidden = options.hidden_size();
  const int64_t width = options.embed_dim().value_or(hidden);
  kRecurrentChecks.positive("source_vocab_size", options.source_vocab_size());
  kRecurrentChecks.positive("target_vocab_size", options.target_vocab_size());
  kRecurrentChecks.require(hidden > 0 && hidden % 2 == 0,
                           "hidden_size must be positive and even, got ", hidden);
  kRecurrentChecks.positive("embed_dim", width);
  kRecurrentChecks.positive("num_heads", options.num_heads());
  kRecurrentChecks.require(hidden % options.num_heads() == 0, "num_heads must divide hidden_size (",
                           hidden, "), got ", options.num_heads());
  kRecurrentChecks.probability("dropout", options.dropout());

  using torch::nn::Embedding, torch::nn::GRUCell;
  source_embedding =
      register_module("source_embedding", Embedding(options.source_vocab_size(), width));
  target_embedding =
      register_module("target_embedding", Embedding(options.target_vocab_size(), width));
  forward_encoder = register_module("forward_encoder", GRUCell(width, hidden / 2));
  backward_encoder = register_module("backward_encoder", GRUCell(width, hidden / 2));
  bridge = register_module("bridge", torch::nn::Linear(hidden, hidden));
  if (const std::optional<std::string>& score = options.score()) {
    const auto chosen = MultiheadAttentionOptions(hidden, options.num_heads()).score(*score);
    detail::check_options(kRecurrentChecks, chosen);
    attention = register_module("attention", MultiheadAttention(chosen));
  }
  decoder = register_module("decoder", GRUCell(width + hidden, hidden));
  readout = register_module("readout", torch::nn::Linear(2 * hidden + width, width));
  output = register_module("output", torch::nn::Linear(width, options.target_vocab_size()));
}

void RecurrentEncoderDecoderImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::RecurrentEncoderDecoder(source_vocab_size=" << options.source_vocab_size()
         << ", target_vocab_size=" << options.target_vocab_size()
         << ", hidden_size=" << options.hidden_size()
         << ", score=" << options.score().value_or("none") << ", dropout=" << options.dropout()
         << ")";
}

at::Tensor RecurrentEncoderDecoderImpl::forward(const at::Tensor& source, const at::Tensor& target,
                                                const SequenceMasks& masks) {
  check_parts();
  kRecurrentChecks.untraced("forward");
  return logits(decoded(source, target, masks));
}

at::Tensor RecurrentEncoderDecoderImpl::loss(const at::Tensor& source, const at::Tensor& target,
                                             const at::Tensor& labels, const SequenceMasks& masks,
                                             const LossOptions& loss_options) {
  check_parts();
  const detail::OutputLoss loss_of(kRecurrentChecks, {output->weight, output->bias},
                                   {"target", target}, detail::target_padding(masks), labels,
                                   loss_options);
  return loss_of(read_out(decoded(source, target, masks)));
}

at::Tensor RecurrentEncoderDecoderImpl::decoded(const at::Tensor& source, const at::Tensor& target,
                                                const SequenceMasks& masks) {
  const auto tokens =
      detail::checked_tokens(kRecurrentChecks, {"target", target}, detail::target_padding(masks),
                             target_embedding->weight);
  const detail::Sources sources = encode(source, masks);
  kRecurrentChecks.same_batch_size({"source", source}, {"target", target});
  const std::vector<at::Tensor> summaries = sources.summaries.unbind(1);
  return decode(tokens.rows, tokens.is_real, summaries[1], summaries[0], sources,
                detail::Placement(sources.count, 1), /*with_weights=*/false)
      .features;
}

Generated RecurrentEncoderDecoderImpl::generate(const at::Tensor& source,
                                                const SearchOptions& search,
                                                const SequenceMasks& masks) {
  Decoding(*this).check_may_search();
  const GenerationOptions generation =
      detail::checked_options(kRecurrentChecks, search, target_embedding->weight.size(0));
  return detail::search_for_best(*searchable(source, masks), source, search.start_token(),
                                 generation);
}

Hypotheses RecurrentEncoderDecoderImpl::generate(const at::Tensor& prompts,
                                                 const GenerationOptions& generation,
                                                 RecurrentCache& cache, const at::Tensor& lengths) {
  return Decoding(*this).search_from(prompts, generation, cache, lengths);
}

std::unique_ptr<Searchable> RecurrentEncoderDecoderImpl::searchable(const at::Tensor& source,
                                                                    const SequenceMasks& masks) {
  Decoding(*this).check_may_search();
  return detail::searchable(std::make_unique<Decoding>(*this), make_cache(source, masks));
}

RecurrentCache RecurrentEncoderDecoderImpl::make_cache(const at::Tensor& source,
                                                       const SequenceMasks& masks, int64_t beams) {
  check_parts();
  kRecurrentChecks.untraced("make_cache");
  const at::NoGradGuard no_grad;
  RecurrentCache cache;
  detail::RaggedRows::of(cache).start(kRecurrentChecks, encode(source, masks), beams,
                                      /*capacity_hint=*/0);
  return cache;
}

Attended RecurrentEncoderDecoderImpl::step(const at::Tensor& target, RecurrentCache& cache,
                                           bool with_weights, const at::Tensor& lengths) {
  return Decoding(*this).step({"target", target}, cache, lengths, with_weights);
}

// Each source's summaries are (2, hidden_size): its fixed context C, and the first state s_0.
detail::Sources RecurrentEncoderDecoderImpl::encode(const at::Tensor& source,
                                                    const SequenceMasks& masks) {
  kRecurrentChecks.require(!masks.source_attn_mask().defined() && !masks.source_is_causal(),
                           "source_attn_mask and source_is_causal need an encoder that attends, "
                           "got a recurrent one");
  const auto [rows, is_real] =
      detail::checked_tokens(kRecurrentChecks, {"source", source}, detail::source_padding(masks),
                             source_embedding->weight);
  const std::vector<at::Tensor> inputs =
      detail::drop_out(source_embedding(rows), options.dropout(), is_training()).unbind(1);

  at::Tensor ahead = bridge->weight.new_zeros({source.size(0), options.hidden_size() / 2});
  at::Tensor behind = ahead;
  std::vector<at::Tensor> forward_states(inputs.size());
  std::vector<at::Tensor> backward_states(inputs.size());
  for (int64_t first = 0, last = source.size(1) - 1; last >= 0; ++first, --last) {
    ahead = advance_state(forward_encoder, inputs[first], ahead, is_real, first);
    behind = advance_state(backward_encoder, inputs[last], behind, is_real, last);
    forward_states[first] = ahead;
    backward_states[last] = behind;
  }

  const at::Tensor summary = at::cat({ahead, behind}, 1);
  detail::Sources sources{
      .count = source.size(0),
      .memories = {},
      .summaries = at::stack({summary, bridge(summary).tanh().to(summary.scalar_type())}, 1)};
  if (attention) {
    const at::Tensor memory =
        at::cat({stack_steps(forward_states, ahead), stack_steps(backward_states, behind)}, 2);
    sources.memories.push_back(
        attention->project_memory(memory, memory, masks.source_lengths(), masks.source_mask()));
  }
  return sources;
}

RecurrentEncoderDecoderImpl::Decoded RecurrentEncoderDecoderImpl::decode(
    const at::Tensor& target, const at::Tensor& is_real, at::Tensor state,
    const at::Tensor& summary, const detail::Sources& sources, const detail::Placement& grid,
    bool with_weights) {
  const at::Tensor embedded =
      detail::drop_out(target_embedding(target), options.dropout(), is_training());
  std::vector<at::Tensor> states;
  std::vector<at::Tensor> contexts;
  std::vector<at::Tensor> weights;
  for (const at::Tensor& input : embedded.unbind(1)) {
    const Attended context = attention
                                 ? detail::CachedAttention::to_memory(
                                       *attention, sources.memories[0], grid, state, with_weights)
                                 : Attended{summary, {}};
    state = advance_state(decoder, at::cat({input, context.output}, 1), state, is_real,
                          std::ssize(states));
    states.push_back(state);
    contexts.push_back(context.output);
    weights.push_back(context.weights);
  }

  Decoded result;
  result.states = stack_steps(states, state);
  result.features = at::cat({result.states, stack_steps(contexts, state), embedded}, 2);
  if (with_weights) {
    result.weights = stack_steps(
        weights, embedded.new_empty({target.size(0), sources.memories[0].keys.size(2)}));
  }
  return result;
}

at::Tensor RecurrentEncoderDecoderImpl::read_out(const at::Tensor& features) {
  return detail::drop_out(detail::linear(features, readout).tanh(), options.dropout(),
                          is_training());
}

at::Tensor RecurrentEncoderDecoderImpl::logits(const at::Tensor& features) {
  return detail::linear(read_out(features), output);
}

void RecurrentEncoderDecoderImpl::check_parts() const {
  detail::check_members(kRecurrentChecks, *this,
                        {{"source_embedding", source_embedding},
                         {"target_embedding", target_embedding},
                         {"forward_encoder", forward_encoder},
                         {"backward_encoder", backward_encoder},
                         {"bridge", bridge},
                         {"decoder", decoder},
                         {"readout", readout},
                         {"output", output}});
  if (options != built_with_) {
    ATTNOPS_CHECK_SHAPING(kRecurrentChecks, hidden_size);
    ATTNOPS_CHECK_SHAPING(kRecurrentChecks, embed_dim);
    ATTNOPS_CHECK_SHAPING(kRecurrentChecks, source_vocab_size, source_embedding->weight.size(0));
    ATTNOPS_CHECK_SHAPING(kRecurrentChecks, target_vocab_size, target_embedding->weight.size(0),
                          output->weight.size(0));
    ATTNOPS_CHECK_SHAPING(kRecurrentChecks, score,
                          attention ? std::optional(attention->options.score()) : std::nullopt);
    ATTNOPS_CHECK_SHAPING(kRecurrentChecks, num_heads,
                          attention ? attention->options.num_heads() : 0);
  }
  detail::check_members(kRecurrentChecks, *this,
                        {{"attention", attention, options.score().has_value()}});
}

}  // namespace attnops::nn
